"""The default command on synthetic graphs: how a step's time and the peak grow."""

from pathlib import Path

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


def _measure(bench: Bench, shape: tuple[int, int, int]) -> Figures:
    path = Path(bench.scratch, "planted.parquet")
    planted_pairs(*shape).to_parquet(path)
    result = bench.train(path, "--no-refit")[1]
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
    return {name: bench.kept(name, _measure, bench, shape) for name, shape in SHAPES.items()}
