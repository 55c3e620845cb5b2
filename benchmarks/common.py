"""Running commands, timing calls and making synthetic data."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import pandas as pd

Figures = dict[str, Any]


@dataclass
class Bench:
    """`splits` holds a folder for each set; `yardstick` holds `plain.py` and `score.py`."""

    splits: Path
    yardstick: Path
    scratch: Path
    threads: int

    def run_yardstick(self, script: str, *arguments: Any) -> Figures:
        return json.loads(python("-B", self.yardstick / script, *arguments))

    def train(self, data: Path, *flags: Any) -> tuple[Path, Figures]:
        """The run folder, and its result with the command's own wall time added."""
        out, start = Path(mkdtemp(dir=self.scratch)), time.perf_counter()
        nlgcl("train", "--data", data, "--out", out, "--threads", self.threads, *flags)
        wall = time.perf_counter() - start
        return out, json.loads((out / "result.json").read_text()) | {"wall": wall}


def python(*arguments: Any) -> str:
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


def nlgcl(*arguments: Any) -> str:
    return python("-m", "nlgcl_recbole", *arguments)


def race(rounds: int, **calls: Callable[[], Any]) -> dict[str, float]:
    """Median seconds after a warm-up. The calls take turns, so that noise hits them alike."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds + 1):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def planted_pairs(pairs: int, users: int, items: int, communities: int = 200) -> pd.DataFrame:
    """Distinct pairs with skewed degrees; four in five stay within the user's community."""
    rng, draws = np.random.default_rng(0), int(pairs * 1.4)
    user = (users * rng.random(draws) ** 1.5).astype(np.int64)
    community = np.where(rng.random(draws) < 0.8, user, rng.integers(users, size=draws))
    place = (items // communities * rng.random(draws) ** 2).astype(np.int64)
    keys = pd.unique(user * items + place * communities + community % communities)[:pairs]
    return pd.DataFrame({"user_id": keys // items, "item_id": keys % items})
