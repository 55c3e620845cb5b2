"""python -m benchmarks.parts SPLITS [--sets A,B] [--workers N] [--device cuda] [--out FILE]

What each part of `fast` adds to each baseline, in validation NDCG@10. No test pair is read.
"""

import argparse
import json
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import pandas as pd

from benchmarks.common import Figures, loaded
from nlgcl_recbole.data.split import Split
from nlgcl_recbole.models.registry import DEFAULT, our_models, resolve
from nlgcl_recbole.pipeline.fit import fit

_OFF = {"fitted_mix": False, "item_exponent": 0.5, "cl_focus": 0.0, "adam_beta1": 0.9}
# The mix changes no step, so each other part is tried with it.
_VARIANTS = {
    "none": (),
    "mix": ("fitted_mix",),
    "exponent": ("fitted_mix", "item_exponent"),
    "focus": ("fitted_mix", "cl_focus"),
    "momentum": ("fitted_mix", "adam_beta1"),
    "all": tuple(_OFF),
}


@cache
def _split(data: Path) -> Split:
    return loaded(data)[1]


def _score(device: str, data: Path, model: str, variant: str) -> Figures:
    """A part that is on has the value that NLGCL's rule gives it on this data."""
    split, keys = _split(data), our_models()[model].keys
    ours = resolve().settled(split.train.statistics).recorded()
    on = {key: ours[key.replace("cl_", "nl_")] for key in _VARIANTS[variant]}
    parts = {key: value for key, value in (_OFF | on).items() if key in keys}
    config = resolve(
        {"model": model, "device": device, "threads": 1, "show_progress": False}, parts
    )
    result = fit(config.settled(split.train.statistics), split, tests=False)
    return {"set": data.name, "model": model, "variant": variant, "valid": result.score}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.parts")
    parser.add_argument("splits", type=Path)
    parser.add_argument("--sets", default="amazon-beauty,ml-1m-r3")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", type=Path, default="parts.jsonl", help="each run; it resumes")
    arguments = parser.parse_args()
    arguments.out.touch()
    rows = [json.loads(line) for line in arguments.out.read_text().splitlines()]
    done = {(row["set"], row["model"], row["variant"]) for row in rows}
    runs = [
        (arguments.splits / name, model, variant)
        for name in arguments.sets.split(",")
        for model, spec in our_models().items()
        for variant, keys in _VARIANTS.items()
        if model != DEFAULT and spec.keys >= set(keys[1:2]) and (name, model, variant) not in done
    ]
    with ProcessPoolExecutor(arguments.workers, get_context("spawn")) as pool:
        for future in as_completed([pool.submit(_score, arguments.device, *run) for run in runs]):
            rows.append(future.result())
            with arguments.out.open("a") as file:
                print(json.dumps(rows[-1]), file=file)
    table = pd.DataFrame(rows).pivot(index=["model", "set"], columns="variant", values="valid")
    print(table[list(_VARIANTS)].to_string(float_format="{:.4f}".format, na_rep=""))


if __name__ == "__main__":
    main()
