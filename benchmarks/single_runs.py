"""Our time to pass a tuned peer's accuracy, against that peer's single best run."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import count

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack
from threadpoolctl import threadpool_limits

from benchmarks.common import Bench, Figures, loaded
from benchmarks.peers import NDCG, Point, implicit_model
from nlgcl_recbole.data.split import Split
from nlgcl_recbole.pipeline.blending import fit_with_blend
from nlgcl_recbole.scoring.ease import EaseScorer, item_weights
from nlgcl_recbole.scoring.evaluator import Evaluator
from nlgcl_recbole.scoring.scorer import Scorer, TrainingPairs
from nlgcl_recbole.settings.config import RunConfig

_ROUNDS = 3
# Where each search starts, and the factor between neighbouring values of each key.
_STARTS: dict[str, Point] = {
    "amazon-beauty": {"regularization": 100.0, "alpha": 40.0, "factors": 256},
    "ml-1m-r3": {"regularization": 30.0, "alpha": 2.0, "factors": 256},
    "pinterest": {"regularization": 100.0, "alpha": 10.0, "factors": 128},
}
_STEP = 2
# ALS goes on gaining with its width, but a run at 1,024 takes minutes.
_WIDEST = 256
# A step must gain this share of the validation score, since a wider model costs the peer time.
_GAIN = 0.003


def _scores(split: Split, scorer: Scorer) -> Figures:
    train, valid, test = split.pairs.values()
    asked = {"valid": (valid, train), "test": (test, train + valid)}
    return {k: Evaluator(*p, NDCG).evaluate(scorer).metrics["ndcg@10"] for k, p in asked.items()}


def _climbed(start: Point, judge: Callable[[Point], Figures]) -> tuple[Point, Figures]:
    """A point that no neighbour beats on validation, in a grid with no edge but the width's."""
    point, best, has_moved = start, judge(start), True
    while has_moved:
        has_moved = False
        for key in start:
            for factor in (_STEP, 1 / _STEP):
                other = point | {key: type(point[key])(point[key] * factor)}
                if other.get("factors", 0) > _WIDEST:
                    continue
                if (found := judge(other))["valid"] > best["valid"] * (1 + _GAIN):
                    point, best, has_moved = other, found, True
                    break
    return point, best


def _timed(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _ours(config: RunConfig, split: Split) -> Figures:
    """The seconds are those of training, validation and building and fitting the blend."""
    result = fit_with_blend(config, split)
    seconds = result.train_seconds + result.blend_seconds
    return {"seconds": seconds, "valid": result.valid["ndcg@10"], "test": result.test["ndcg@10"]}


def _against(config: RunConfig, split: Split, peer: Figures, run: Callable[[], float]) -> Figures:
    """We take the fewest epochs that pass the peer on validation, or else the default run."""
    for epochs in count(1):
        brief = config.changed(epochs=epochs) if epochs <= 8 else config
        if (found := _ours(brief, split))["valid"] >= peer["valid"] or brief is config:
            break
    rounds = [(run(), _ours(brief, split)["seconds"]) for _ in range(_ROUNDS)]
    theirs, ours = (statistics.median(side) for side in zip(*rounds, strict=True))
    return {
        **{f"their {part}": score for part, score in peer.items()},
        **{f"our {part}": found[part] for part in ("valid", "test")},
        "our epochs": "default" if brief is config else epochs,
        **{"their s": theirs, "our s": ours, "ratio": ours / theirs},
    }


def _als(bench: Bench, name: str) -> Figures:
    config, split = loaded(bench.splits / name, threads=bench.threads, device="cpu")
    fit = partial(implicit_model, "ALS", split.pairs["train"], bench.threads)

    def judge(point: Point) -> Figures:
        return bench.kept(f"ALS {name} {[*point.values()]}", lambda: _scores(split, fit(point)))

    point, best = _climbed(_STARTS[name], judge)
    return _against(config, split, best, lambda: _timed(lambda: fit(point))) | point


def als(bench: Bench) -> Figures:
    bench.warm_up()
    sets = [name for name in _STARTS if name in bench.sets]
    return {name: bench.kept(f"against ALS {name}", _als, bench, name) for name in sets}


def ease(bench: Bench) -> Figures:
    """EASE's time is only that of LAPACK's inverse, with its matrix already built."""
    bench.warm_up()
    config, split = loaded(bench.splits / "amazon-beauty", threads=bench.threads, device="cpu")
    train = split.pairs["train"]

    def measure(penalty: float) -> Figures:
        weights = item_weights(train, penalty, bench.threads)
        return _scores(split, EaseScorer(TrainingPairs(train), weights, bench.threads))

    def solve() -> float:
        pairs = train.astype(np.float32)
        gram = (
            pairs.T @ pairs + point["penalty"] * sp.eye_array(pairs.shape[1], dtype="f")
        ).toarray("F")
        invert = partial(lapack.spotri, overwrite_c=True)
        return _timed(lambda: invert(lapack.spotrf(gram, overwrite_a=True, clean=False)[0]))

    with threadpool_limits(bench.threads):
        point, best = _climbed(
            {"penalty": 80.0},
            lambda at: bench.kept(f"EASE {at['penalty']}", measure, at["penalty"]),
        )
        return {"amazon-beauty": _against(config, split, best, solve) | point}
