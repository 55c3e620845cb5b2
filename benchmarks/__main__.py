"""python -m benchmarks SPLITS [NAME ...]"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks import (
    accuracy,
    baselines,
    commands,
    headline,
    loading,
    logs,
    processes,
    racing,
    release,
    scale,
    searching,
    serving,
    single_runs,
    speed,
    updating,
)
from benchmarks.common import LOGS, SETS, Bench

BENCHMARKS = {
    "speed": speed.speed,
    "contrast": speed.contrast,
    "future": logs.future,
    "future_rivals": logs.rivals,
    "accuracy": accuracy.defaults,
    "auto": accuracy.auto,
    "with_valid": accuracy.with_valid,
    "peers": racing.against_peers,
    "als": single_runs.als,
    "ease": single_runs.ease,
    "commands": commands.commands,
    "loading": loading.loading,
    "serving": serving.serving,
    "fold_in": serving.fold_in,
    "updates": updating.updates,
    "update_time": updating.update_time,
    "weights": updating.weights,
    "scale": scale.scale,
    "large": release.large,
    "shared_steps": processes.shared_steps,
    "shared_runs": processes.shared_runs,
    "cold_cache": release.cold_cache,
    "blend_growth": scale.blend_growth,
    "presets": accuracy.presets,
    "headline": headline.headline,
    "baseline_steps": baselines.steps,
    "recbole_epochs": baselines.recbole_epochs,
    "published": baselines.published,
    "search": searching.search,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument(
        "splits", type=Path, help="a folder that holds each set's split, and each log's cut"
    )
    parser.add_argument("names", nargs="*", help=f"of {', '.join(BENCHMARKS)}; all by default")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--sets", type=lambda names: names.split(","), default=SETS + LOGS)
    parser.add_argument("--keep", type=Path, help="a folder for long runs and plots; it resumes")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {unknown.pop()}")
    for name in arguments.names or BENCHMARKS:
        with TemporaryDirectory() as scratch:
            keep = arguments.keep or Path(scratch)
            keep.mkdir(parents=True, exist_ok=True)
            sets = [name for name in arguments.sets if (arguments.splits / name).is_dir()]
            bench = Bench(arguments.splits, Path(scratch), arguments.threads, keep, sets)
            table = pd.DataFrame(BENCHMARKS[name](bench))
        print(f"\n{name}\n{table.to_string(float_format='{:.4g}'.format, na_rep='')}", flush=True)


if __name__ == "__main__":
    main()
