"""Today's code against release 0.2, each in turn. It needs this repository's git history."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from benchmarks.common import ML_100K, Bench, Figures, planted_pairs
from benchmarks.scale import SHAPES

_COMMIT = "ae01938"
_TODAY = Path(__file__).parents[1]


def _checkouts(bench: Bench) -> dict[str, Path]:
    if not (folder := bench.keep / _COMMIT).exists():
        archive = subprocess.check_output(["git", "archive", _COMMIT], cwd=_TODAY)
        folder.mkdir()
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return {"release": folder.absolute(), "today": _TODAY}


def _seconds(checkout: Path, *arguments: Any, **variables: str) -> float:
    """`python -m` finds the package in its working folder first."""
    command, start = (
        [sys.executable, "-m", "nlgcl_recbole", *map(str, arguments)],
        time.perf_counter(),
    )
    subprocess.run(
        command, cwd=checkout, env=os.environ | variables, check=True, capture_output=True
    )
    return time.perf_counter() - start


def _trained(bench: Bench, checkout: Path, shape: tuple[int, int, int]) -> Figures:
    """A named split spares today's code its refit, which the release lacks."""
    if not (data := bench.scratch / f"{shape[0]}.parquet").exists():
        planted_pairs(*shape).to_parquet(data)
    run, threads = Path(mkdtemp(dir=bench.scratch)), f"--threads={bench.threads}"
    _seconds(
        checkout, "train", "--data", ML_100K, "--epochs=1", "--out", mkdtemp(dir=bench.scratch)
    )
    wall = _seconds(checkout, "train", "--data", data, "--split=random", threads, "--out", run)
    result = json.loads((run / "result.json").read_text())
    return {
        "command s": wall,
        **{key: result[key] for key in ("epochs", "step_seconds", "peak_mib")},
        **{f"{phase} s": seconds for phase, seconds in result["seconds"].items()},
        "test ndcg@10": result["test"]["ndcg@10"],
        "top 10 s": _seconds(checkout, "recommend", run, "--out", run / "lists.parquet"),
    }


def large(bench: Bench) -> Figures:
    """The default command, a step, and `recommend` for all users."""
    return {
        f"{name}, {side}": bench.kept(f"{name} {side}", _trained, bench, checkout, SHAPES[name])
        for name in ("a tenth", "15 million")
        for side, checkout in _checkouts(bench).items()
    }


def cold_cache(bench: Bench) -> Figures:
    """The first command on ML-100K, and the same again."""
    figures = {}
    for side, checkout in _checkouts(bench).items():
        train = "train", f"--threads={bench.threads}", "--overwrite", "--out", bench.scratch / side
        cache = mkdtemp(dir=bench.scratch)
        cold, warm = (_seconds(checkout, *train, NUMBA_CACHE_DIR=cache) for _ in range(2))
        figures[side] = {"cold s": cold, "warm s": warm, "added s": cold - warm}
    return figures
