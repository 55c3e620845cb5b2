"""What an engineer would otherwise pick, each tuned on validation pairs against a clock."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from threadpoolctl import threadpool_limits

from benchmarks.common import loaded
from nlgcl_recbole.experiments.splits import Split
from nlgcl_recbole.ops.numba.backend import NumbaOps
from nlgcl_recbole.pipeline.factory import make_config, make_trainer
from nlgcl_recbole.scoring.evaluator import Evaluator
from nlgcl_recbole.settings.recbole_config import isolated
from nlgcl_recbole.settings.resolving import resolve

BUDGET_SECONDS = 15 * 60
Point = dict[str, Any]
Metrics = Callable[[Evaluator], dict[str, float]]

# The first value of each key is tried first.
GRIDS: dict[str, dict[str, list[Any]]] = {
    "implicit ALS": {
        "factors": [64, 128, 256],
        "regularization": [30.0, 100.0, 3.0],
        "alpha": [10.0, 2.0, 40.0, 120.0],
    },
    "implicit BPR": {
        "iterations": [100, 300],
        "factors": [63, 127],
        "learning_rate": [0.01, 0.05],
        "regularization": [0.01, 0.002, 0.04],
    },
    "RecBole EASE": {"reg_weight": [250.0, 700.0, 80.0, 2000.0, 25.0]},
    # At its default batch and rate, ml-1m-r3 would get only a few epochs.
    "RecBole LightGCN": {
        "n_layers": [3, 2],
        "train_batch_size": [16384],
        "learning_rate": [0.02, 0.005],
        "stopping_step": [5],
    },
}


@dataclass
class Record:
    """The test accuracy of each model that was, in its turn, the best on validation pairs."""

    split: Split
    started: float = field(default_factory=time.perf_counter)
    trial_began: float = 0.0
    was_cut_short: bool = False
    bests: list[Point] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.started

    def offer(self, metrics: Metrics, point: Point) -> float:
        """The validation score. The clock stands still while the test pairs are scored."""
        train, valid, test = self.split.pairs.values()
        score = metrics(Evaluator(valid, train, ["NDCG"], [10]))["ndcg@10"]
        if not self.bests or score > self.bests[-1]["valid"]:
            now = self.seconds
            tested = metrics(Evaluator(test, train + valid, ["NDCG"], [10]))["ndcg@10"]
            times = {"seconds": now, "alone": now - self.trial_began}
            self.bests.append(times | {"valid": score, "test": tested, "settings": point})
            self.started += self.seconds - now
        return score


def _implicit(name: str, point: Point, record: Record, threads: int) -> None:
    from implicit.cpu.als import AlternatingLeastSquares
    from implicit.cpu.bpr import BayesianPersonalizedRanking

    seen = record.split.pairs["train"]
    kind = AlternatingLeastSquares if name == "ALS" else BayesianPersonalizedRanking
    with threadpool_limits(1, "blas"):
        model = kind(**point, num_threads=threads, random_state=0)
        model.fit(sp.csr_matrix(seen, dtype=np.float32), show_progress=False)
    users, items = map(torch.from_numpy, (model.user_factors, model.item_factors))
    record.offer(lambda evaluator: evaluator.score(NumbaOps(threads), users, items, seen), point)


def _recbole(name: str, point: Point, record: Record, threads: int) -> None:
    fixed = {"model": f"recbole:{name}", "threads": threads, "reproducibility": False}
    fixed |= {"device": "cpu", "time_limit": max(1, BUDGET_SECONDS - record.seconds)}
    config, train = make_config(resolve(fixed, point).values, "peer"), record.split.parts["train"]
    with isolated(config):
        trainer = make_trainer(config, train)
        trainer.fit(train, lambda: record.offer(trainer.metrics, point))
    record.was_cut_short |= trainer.is_capped


def _points(grid: dict[str, list[Any]]) -> Iterator[Point]:
    return (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))


def tuned(peer: str, folder: Path, threads: int) -> Point:
    """Walk the peer's grid until it, or the budget, ends."""
    _, split = loaded(folder, device="cpu")
    library, name = peer.split()
    # Our ranking kernel loads before the peer's clock starts.
    ones = np.ones((2, 2), np.float32)
    NumbaOps(1).top_k(torch.tensor(ones), torch.tensor(ones), sp.csr_array(ones > 1), 1)
    record, trials = Record(split), 0
    for point in _points(GRIDS[peer]):
        if record.seconds >= BUDGET_SECONDS:
            break
        record.trial_began, trials = record.seconds, trials + 1
        (_implicit if library == "implicit" else _recbole)(name, point, record, threads)
    spent = record.seconds
    return {
        "bests": record.bests,
        "trials": trials,
        "spent": spent,
        "capped": record.was_cut_short or spent >= BUDGET_SECONDS,
    }
