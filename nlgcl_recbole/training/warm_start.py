"""Going on from saved weights, on a graph that has grown."""

from collections.abc import Mapping

import numpy as np
import scipy.sparse as sp
import torch

from nlgcl_recbole.scoring.past import ages_of
from nlgcl_recbole.scoring.scorer import TrainingPairs
from nlgcl_recbole.training.base import BaseTrainer
from nlgcl_recbole.training.trainer import Trainer

_TABLES = "user_embedding.weight", "item_embedding.weight"
# Recent pairs are drawn more often: a half-life in windows, and what an old pair keeps.
_HALF_LIFE, _FLOOR = 2, 0.05


def warm_start(
    weights: Mapping[str, np.ndarray], learnt: sp.csr_array, epoch: int, trainer: BaseTrainer
) -> None:
    """`weights` were trained on the pairs `learnt`, whose codes still hold."""
    assert isinstance(trainer, Trainer)
    state, before, pairs = trainer.model.state_dict(), TrainingPairs(learnt), trainer.trained.matrix
    # A buffer with an entry for each node no longer fits, and the model derives it again.
    state |= {k: torch.tensor(w) for k, w in weights.items() if w.shape == state[k].shape}
    known = np.flatnonzero(before.has_user), np.flatnonzero(before.has_item)
    tables = [np.zeros(state[name].shape, np.float32) for name in _TABLES]
    for name, table, rows in zip(_TABLES, tables, known, strict=True):
        table[rows] = weights[name][rows]
    for name, own, other, rows, edges in zip(
        _TABLES, tables, tables[::-1], known, (pairs, pairs.T.tocsr()), strict=True
    ):
        # A new row starts at the mean of its neighbours' rows, or else keeps its random start.
        new = np.setdiff1d(np.arange(1, len(own)), rows)
        counts = edges[new] @ other.any(1, keepdims=True).astype(np.float32)
        means = edges[new] @ other / counts.clip(min=1)
        own[new] = np.where(counts > 0, means, state[name].cpu().numpy()[new])
        state[name] = torch.from_numpy(own)
    trainer.model.load_state_dict(state)
    trainer.epoch, trainer.best = epoch, trainer.weights()
    if (times := trainer.train.times) is not None:
        trainer.emphasis = _FLOOR + np.exp2(-ages_of(times) / _HALF_LIFE)
