"""python -m benchmarks SPLITS YARDSTICK [NAME ...]"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks import baselines, loading, searching, serving, training
from benchmarks.common import Bench

BENCHMARKS = {
    "speed": training.speed,
    "accuracy": training.accuracy,
    "loading": loading.loading,
    "serving": serving.serving,
    "fold_in": serving.fold_in,
    "scale": training.scale,
    "presets": training.presets,
    "baseline_steps": baselines.steps,
    "published": baselines.published,
    "search": searching.search,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("splits", type=Path, help="a folder that holds each set's split")
    parser.add_argument("yardstick", type=Path, help="the folder of plain.py and score.py")
    parser.add_argument("names", nargs="*", help=f"of {', '.join(BENCHMARKS)}; all by default")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {unknown.pop()}")
    for name in arguments.names or BENCHMARKS:
        with TemporaryDirectory() as scratch:
            bench = Bench(arguments.splits, arguments.yardstick, Path(scratch), arguments.threads)
            table = pd.DataFrame(BENCHMARKS[name](bench))
        print(f"\n{name}\n{table.to_string(float_format='{:.4g}'.format, na_rep='')}", flush=True)


if __name__ == "__main__":
    main()
