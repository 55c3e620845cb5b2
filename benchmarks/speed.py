"""Time against the plain way, and the contrast against BLAS."""

import statistics
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks.accuracy import SEEDS
from benchmarks.common import Bench, Figures, loaded, race
from nlgcl_recbole.models.backends import precision_for
from nlgcl_recbole.models.batch import draw
from nlgcl_recbole.ops.interface import Positives, Softmax
from nlgcl_recbole.ops.numba.backend import NumbaOps
from nlgcl_recbole.pipeline.factory import build_trainer
from nlgcl_recbole.scoring.evaluator import Evaluator
from nlgcl_recbole.training.isolation import isolated, torch_threads

_WIDTH = 64


def _evaluation_seconds(data: Path, threads: int) -> float:
    """Propagation, masking, the top 50 and every metric, on all users of a trained model."""
    config, split = loaded(data, threads=threads, epochs=2, device="cpu")
    train, valid, test = split.pairs.values()
    with isolated(config):
        trainer = build_trainer(config, split.train)
        trainer.fit(trainer.validator(valid))

        def evaluate() -> None:
            Evaluator(test, train + valid, config.training).evaluate(trainer.scorer())

        return race(3, ours=evaluate)["ours"]


def speed(bench: Bench, rounds: int = 3) -> Figures:
    """On pinterest, each round runs the plain way between our commands."""
    bench.warm_up()
    data, rows = bench.splits / "pinterest", []
    has_bfloat16 = precision_for("bfloat16", "numba") == "bfloat16"
    for number in range(rounds):
        brief = "--preset=official", "--max_steps=30"
        step = bench.train(data, *brief)[1]["step_seconds"]
        halved = bench.train(data, *brief, "--precision=bfloat16")[1] if has_bfloat16 else None
        plain = bench.run_yardstick("plain", data, "--threads", bench.threads)
        default = bench.train(data, f"--seed={SEEDS[number]}")[1]
        evaluation = _evaluation_seconds(data, bench.threads)
        rows.append(
            {
                "plain step s": plain["step_seconds"],
                "official step s": step,
                "step speed-up": plain["step_seconds"] / step,
                "in bfloat16": plain["step_seconds"] / halved["step_seconds"] if halved else np.nan,
                "plain epoch s": plain["epoch_seconds"],
                "default command s": default["wall"],
                "command / plain epoch": default["wall"] / plain["epoch_seconds"],
                "test ndcg@10": default["test"]["ndcg@10"],
                "peak MiB": default["peak_mib"],
                "plain evaluation s": plain["eval_seconds"],
                "our evaluation s": evaluation,
                "evaluation speed-up": plain["eval_seconds"] / evaluation,
            }
        )
    medians = {key: statistics.median(row[key] for row in rows) for key in rows[0]}
    return {"median": medians} | {f"round {n}": row for n, row in enumerate(rows, 1)}


def _contrast_rates(threads: int, anchors: int, candidates: int, per_draw: int) -> Figures:
    ops, ids, weights = NumbaOps(threads), torch.arange(anchors), torch.ones(anchors)
    x, y = torch.randn(2, anchors, _WIDTH)
    positives = Positives(ids, ids, weights)
    softmax = Softmax(ids, weights, draw(ids, anchors, candidates, per_draw))
    square = torch.randn(2048, 2048)

    def ours() -> None:
        with torch_threads(1):
            ops.contrast(x, y, positives, [softmax], 0.1)

    # Each in a race of its own: after a product, a BLAS pool spins and takes the next one's cores.
    with threadpool_limits(threads), torch_threads(threads):
        blas = min(
            race(9, blas=lambda: np.matmul(square.numpy(), square.numpy()))["blas"],
            race(9, blas=lambda: square @ square)["blas"],
        )
    rate = 6 * anchors * candidates * _WIDTH / race(25, ours=ours)["ours"] / 1e9
    best = 2 * len(square) ** 3 / blas / 1e9
    return {"ours GFLOP/s": rate, "best BLAS GFLOP/s": best, "share": rate / best}


def contrast(bench: Bench) -> Figures:
    """The whole operation with both gradients, at the two shapes that pinterest gives it."""
    return {
        "official": _contrast_rates(bench.threads, 4096, 4096, 4096),
        "fast": _contrast_rates(bench.threads, 50_000, 256, 512),
    }
