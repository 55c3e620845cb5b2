"""What users did next: logs that are cut at one moment, and scored by the yardstick."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from threadpoolctl import threadpool_limits

from benchmarks.accuracy import SEEDS
from benchmarks.common import LOGS, Bench, Figures, nlgcl
from benchmarks.yardstick import future as yardstick

_WITH_REPEATS = ("online-retail", "foursquare-us")
# Half-lives are in units of the time that the last 5% of the past took.
_ALS_GRID = {"half_life": (0.5, 2, 8, 32), "alpha": (10.0, 50.0), "regularization": (10.0, 100.0)}


def _rows(bench: Bench) -> dict[str, tuple[Path, list[str]]]:
    logs = [name for name in bench.sets if name in LOGS]
    rows: dict[str, tuple[Path, list[str]]] = {name: (bench.splits / name, []) for name in logs}
    again = (name for name in logs if name in _WITH_REPEATS)
    return rows | {f"{name} --repeats": (bench.splits / name, ["--repeats"]) for name in again}


def _ours(bench: Bench, folder: Path, flags: list[str], seed: int) -> Figures:
    run, result = bench.train(folder / "past.csv", f"--seed={seed}", *flags)
    nlgcl("recommend", run, "-k", 10, "--out", run / "lists.csv", "--threads", bench.threads)
    return {
        "ndcg@10": bench.run_yardstick("future", "score", run / "lists.csv", folder, *flags)[
            "ndcg@10"
        ],
        "printed": result["test"]["ndcg@10"],
        "printed, model alone": result["test_model_alone"]["ndcg@10"],
        **{f"printed, {name}": own["ndcg@10"] for name, own in result["references"].items()},
        "dot product's share": result["blend"]["dot_product_share"],
        **{key: result[key] for key in ("wall", "peak_mib")},
    }


def future(bench: Bench) -> Figures:
    bench.warm_up()
    figures = {}
    for name, row in _rows(bench).items():
        runs = pd.DataFrame(
            bench.kept(f"{name} {seed}", _ours, bench, *row, seed) for seed in SEEDS
        )
        figures[name] = runs.mean().to_dict() | {"ndcg@10 sd": runs["ndcg@10"].std()}
    return figures


def _als(
    past: pd.DataFrame, later: pd.DataFrame, repeats: bool, threads: int, point: Figures
) -> float:
    from implicit.cpu.als import AlternatingLeastSquares

    (users, user_ids), (items, item_ids) = (pd.factorize(past[side]) for side in yardstick.PAIR)
    ages = past.timestamp.max() - past.timestamp.to_numpy()
    decayed = np.exp2(-ages / np.quantile(ages, 0.05) / point["half_life"])
    weights = sp.csr_matrix((decayed + 1e-9, (users, items)), dtype=np.float32)
    weights.data = 1 + point["alpha"] * np.log1p(weights.data)
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(
            64, point["regularization"], num_threads=threads, random_state=0
        )
        model.fit(weights, show_progress=False)
    wanted = yardstick.wanted_pairs(past, later, repeats)
    asked = user_ids.get_indexer(wanted.get_level_values("user_id").unique())
    best, _ = model.recommend(asked, weights[asked], filter_already_liked_items=not repeats)
    lists = {"user_id": user_ids[asked].repeat(10), "item_id": item_ids[best.ravel()]}
    ranked = pd.DataFrame(lists).assign(rank=np.tile(np.arange(1, 11), len(asked)))
    return yardstick.score(ranked, wanted)["ndcg@10"]


def _rivals(bench: Bench, folder: Path, flags: list[str]) -> Figures:
    """As the yardstick's rivals are, ALS is tuned on the last 5% of the past."""
    past, later = (yardstick.read(folder / f"{part}.csv") for part in ("past", "future"))
    repeats, threads = bool(flags), bench.threads
    earlier, latest = yardstick.cut(past)
    points = (dict(zip(_ALS_GRID, values, strict=True)) for values in product(*_ALS_GRID.values()))
    best = max(points, key=lambda point: _als(earlier, latest, repeats, threads, point))
    als = {"ALS": _als(past, later, repeats, threads, best)} | {
        f"ALS {k}": v for k, v in best.items()
    }
    return bench.run_yardstick("rivals", folder, *flags) | als


def rivals(bench: Bench) -> Figures:
    return {n: bench.kept(f"{n} rivals", _rivals, bench, *row) for n, row in _rows(bench).items()}
