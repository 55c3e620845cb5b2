"""Going on from saved weights, on a graph that has grown."""

from collections.abc import Mapping

import numpy as np
import scipy.sparse as sp
import torch

from nlgcl_recbole.errors import UserError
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
    state |= {
        k: torch.tensor(w) for k, w in weights.items() if k in state and w.shape == state[k].shape
    }
    growths = [(len(weights[name]), len(state[name])) for name in _TABLES]
    for name, _ in trainer.model.named_parameters():
        if name in weights and (old := weights[name]).shape != (shape := state[name].shape):
            if old.shape[1:] != shape[1:] or (len(old), shape[0]) not in growths:
                raise UserError(
                    f"The model's {name} had the shape {old.shape} and now has {tuple(shape)}. "
                    "Only a row for each user, or for each item, can grow, so train again."
                )
            state[name][: len(old)] = torch.tensor(old)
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
