"""The default command on synthetic graphs: how a step's time and the peak grow."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.accuracy import summary
from benchmarks.common import Bench, Figures, planted_pairs
from nlgcl_recbole.models.registry import resolve
from nlgcl_recbole.training.memory import training_bytes

# Pairs, users and items.
SHAPES = {
    "a tenth": (1_500_000, 50_000, 10_000),
    "Alibaba's shape": (1_607_813, 300_001, 81_615),
    "15 million": (15_000_000, 500_000, 100_000),
}


def _with_a_giant(side: str) -> pd.DataFrame:
    """A small graph, and one more user or item. Each of its 1.3 million partners has no other pair,
    unless it is in that graph."""
    other = "item_id" if side == "user_id" else "user_id"
    giant = pd.DataFrame({other: np.arange(1_300_000), side: -1})
    return pd.concat([planted_pairs(300_000, 10_000, 10_000), giant])


def _measure(bench: Bench, make: Callable[[], pd.DataFrame], *flags: str) -> Figures:
    path = Path(bench.scratch, "planted.parquet")
    make().to_parquet(path)
    result = bench.train(path, "--no-refit", *flags)[1]
    data, config = result["data"], resolve(result["config"])
    estimate = training_bytes(config, data["users"], data["items"], data["train"])
    return (
        {key: data[key] for key in ("users", "items", "train")}
        | summary(result)
        | {f"{phase} s": seconds for phase, seconds in result["seconds"].items()}
        | {"batch": config.training.train_batch_size, "estimate MiB": estimate / 2**20}
    )


def scale(bench: Bench) -> Figures:
    bench.warm_up()
    return {
        name: bench.kept(name, _measure, bench, partial(planted_pairs, *shape))
        for name, shape in SHAPES.items()
    }


def blend_growth(bench: Bench) -> Figures:
    """The blend's cost after one epoch, as the graph grows and where one node is a giant."""
    bench.warm_up()
    graphs = {name: partial(planted_pairs, *SHAPES[name]) for name in ("a tenth", "15 million")}
    graphs |= {f"giant {side}": partial(_with_a_giant, f"{side}_id") for side in ("item", "user")}
    return {
        name: bench.kept(f"blend {name}", _measure, bench, make, "--epochs=1")
        for name, make in graphs.items()
    }
