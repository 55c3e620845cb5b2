"""What an engineer would otherwise pick, each tuned on validation pairs against a clock."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from threadpoolctl import threadpool_limits

from benchmarks.common import loaded
from nlgcl_recbole.data.split import Split
from nlgcl_recbole.models.registry import resolve
from nlgcl_recbole.ops.numba.topk import Ranker
from nlgcl_recbole.pipeline.factory import build_trainer
from nlgcl_recbole.scoring.evaluator import Evaluator
from nlgcl_recbole.scoring.scorer import Scorer, TrainingPairs, VectorScorer
from nlgcl_recbole.settings.schema import MetricSettings
from nlgcl_recbole.training.isolation import isolated

BUDGET_SECONDS = 15 * 60
Point = dict[str, Any]
NDCG = MetricSettings(metrics=["NDCG"], topk=[10], tail_ratio=None)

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

    def offer(self, scorer: Scorer, point: Point) -> float:
        """The validation score. The clock stands still while the test pairs are scored."""
        train, valid, test = self.split.pairs.values()
        score = Evaluator(valid, train, NDCG).evaluate(scorer).metrics["ndcg@10"]
        if not self.bests or score > self.bests[-1]["valid"]:
            now = self.seconds
            tested = Evaluator(test, train + valid, NDCG).evaluate(scorer).metrics["ndcg@10"]
            times = {"seconds": now, "alone": now - self.trial_began}
            self.bests.append(times | {"valid": score, "test": tested, "settings": point})
            self.started += self.seconds - now
        return score


def implicit_model(name: str, seen: sp.csr_array, threads: int, point: Point) -> Scorer:
    from implicit.cpu.als import AlternatingLeastSquares
    from implicit.cpu.bpr import BayesianPersonalizedRanking

    kind = AlternatingLeastSquares if name == "ALS" else BayesianPersonalizedRanking
    with threadpool_limits(1, "blas"):
        model = kind(**point, num_threads=threads, random_state=0)
        model.fit(sp.csr_matrix(seen, dtype=np.float32), show_progress=False)
    vectors, ranker = (model.user_factors, model.item_factors), partial(Ranker, threads=threads)
    return VectorScorer(TrainingPairs(seen), *vectors, make_ranker=ranker)


def _implicit(name: str, point: Point, record: Record, threads: int) -> None:
    record.offer(implicit_model(name, record.split.pairs["train"], threads, point), point)


def _recbole(name: str, point: Point, record: Record, threads: int) -> None:
    fixed = {"model": f"recbole:{name}", "threads": threads, "reproducibility": False}
    fixed |= {"device": "cpu", "time_limit": max(1, BUDGET_SECONDS - record.seconds)}
    config = resolve(fixed, point)
    with isolated(config):
        trainer = build_trainer(config, record.split.train)
        trainer.fit(lambda: record.offer(trainer.scorer(), point))
    record.was_cut_short |= trainer.is_capped


def _points(grid: dict[str, list[Any]]) -> Iterator[Point]:
    return (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))


def tuned(peer: str, folder: Path, threads: int) -> Point:
    """Walk the peer's grid until it, or the budget, ends."""
    _, split = loaded(folder, device="cpu")
    library, name = peer.split()
    # Our ranking kernel loads before the peer's clock starts.
    ones = np.ones((2, 2), np.float32)
    Ranker(ones, ones[0] > 0).top_k(ones, sp.csr_array(ones > 1), np.arange(2), 1)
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
