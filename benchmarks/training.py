"""Training: time against the plain way, accuracy, and scale."""

import statistics
from pathlib import Path

import pandas as pd

from benchmarks.common import Bench, Figures, nlgcl, planted_pairs
from nlgcl_recbole.host.properties import recbole_folder

SETS = ("pinterest", "amazon-beauty", "ml-1m-r3", "yelp2018", "gowalla")
ML_100K = recbole_folder() / "dataset_example/ml-100k/ml-100k.inter"


def _summary(result: Figures) -> Figures:
    return {
        "valid ndcg@10": result["valid"]["ndcg@10"],
        **{f"test {name}": result["test"][name] for name in ("ndcg@10", "recall@20", "ndcg@20")},
        **{key: result[key] for key in ("best_epoch", "epochs", "steps", "step_seconds")},
        **{key: result[key] for key in ("wall", "peak_mib")},
    }


def _scored(bench: Bench, name: str, *flags: str) -> Figures:
    """A run's figures, beside those that `score.py` finds in its recommendations."""
    run, result = bench.train(bench.splits / name, *flags)
    # The scorer drops each user's validation items from the list, so it must be long enough.
    valid = pd.read_csv(bench.splits / name / f"{name}.valid.inter", sep="\t")
    k = min(150, 20 + int(valid.iloc[:, 0].value_counts().max()))
    nlgcl("recommend", run, "-k", k, "--exclude", "train", "--out", run / "lists.csv")
    outside = bench.run_yardstick("score.py", run / "lists.csv", bench.splits / name)
    return _summary(result) | {"score.py ndcg@10": outside["ndcg@10"]}


def _warm_up(bench: Bench) -> None:
    for preset in ("fast", "official"):
        bench.train(ML_100K, "--max_steps=2", f"--preset={preset}")


def speed(bench: Bench, rounds: int = 3) -> Figures:
    """On pinterest, each round runs the plain way between our two commands."""
    _warm_up(bench)
    data, rows = bench.splits / "pinterest", []
    for _ in range(rounds):
        step = bench.train(data, "--preset=official", "--max_steps=30")[1]["step_seconds"]
        plain = bench.run_yardstick("plain.py", data, "--threads", bench.threads)
        default = bench.train(data)[1]
        rows.append(
            {
                "plain step s": plain["step_seconds"],
                "official step s": step,
                "step speed-up": plain["step_seconds"] / step,
                "plain epoch s": plain["epoch_seconds"],
                "default command s": default["wall"],
                "command / plain epoch": default["wall"] / plain["epoch_seconds"],
                "peak MiB": default["peak_mib"],
            }
        )
    medians = {key: statistics.median(row[key] for row in rows) for key in rows[0]}
    return {"median": medians} | {f"round {n}": row for n, row in enumerate(rows, 1)}


def accuracy(bench: Bench) -> Figures:
    """The default command on every set that is present."""
    _warm_up(bench)
    figures = {name: _scored(bench, name) for name in SETS if (bench.splits / name).is_dir()}
    return figures | {"ml-100k": _summary(bench.train(ML_100K)[1])}


def presets(bench: Bench) -> Figures:
    """The two published settings, each trained to its end on amazon-beauty."""
    return {p: _scored(bench, "amazon-beauty", f"--preset={p}") for p in ("official", "paper")}


def scale(bench: Bench) -> Figures:
    """The default command on ten million synthetic pairs."""
    path = Path(bench.scratch, "planted.parquet")
    planted_pairs(10_000_000, 300_000, 60_000).to_parquet(path)
    return {"ten million pairs": _summary(bench.train(path)[1])}
