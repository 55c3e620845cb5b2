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

from nlgcl_recbole.data.split import Split
from nlgcl_recbole.models.registry import resolve
from nlgcl_recbole.pipeline.factory import on_this_machine
from nlgcl_recbole.pipeline.preflight import locate
from nlgcl_recbole.pipeline.prepare import prepare
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.settings.properties import recbole_folder

Figures = dict[str, Any]
SETS = (
    "pinterest",
    "amazon-beauty",
    "ml-1m-r3",
    "ml-1m-thin",
    "amazon-book-part",
    "yelp2018",
    "gowalla",
)
LOGS = ("online-retail", "movietweetings-100k", "amazon-beauty-time", "foursquare-us")
ML_100K = recbole_folder() / "dataset_example/ml-100k/ml-100k.inter"


@dataclass
class Bench:
    """`splits` holds a folder for each set."""

    splits: Path
    scratch: Path
    threads: int
    # Where long measurements are kept, so that a benchmark that is cut short can be taken up.
    keep: Path
    sets: list[str]

    def kept(self, name: str, measure: Callable[..., Figures], *arguments: Any) -> Figures:
        file = self.keep / f"{name} {self.threads}.json"
        if not file.exists():
            figures = measure(*arguments)
            file.write_text(json.dumps(figures))
        return json.loads(file.read_text())

    def warm_up(self) -> None:
        """Fill the compile cache."""
        for preset in ("fast", "official"):
            self.train(ML_100K, "--max_steps=2", f"--preset={preset}")

    def run_yardstick(self, script: str, *arguments: Any) -> Figures:
        return json.loads(python("-m", f"benchmarks.yardstick.{script}", *arguments))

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


def loaded(data: Any, **settings: Any) -> tuple[RunConfig, Split]:
    """For measurements within this process."""
    source, config = locate(data, resolve({"show_progress": False} | settings))
    split = prepare(source, config).split
    return on_this_machine(config).settled(split.train.statistics), split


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
    """Distinct pairs with power-law degrees; four in five stay within the user's community.

    Every user and every item has a pair, and the rows are shuffled.
    """
    rng, draws = np.random.default_rng(0), int(pairs * 1.4)
    user = np.concatenate([np.arange(users), users * rng.random(draws) ** 1.5]).astype(np.int64)
    draws += users
    community = np.where(rng.random(draws) < 0.8, user, rng.integers(users, size=draws))
    place = (items // communities * rng.random(draws) ** 2).astype(np.int64)
    every_item = np.arange(items) % users * items + np.arange(items)
    drawn = user * items + place * communities + community % communities
    keys = rng.permutation(pd.unique(np.concatenate([every_item, drawn]))[:pairs])
    return pd.DataFrame({"user_id": keys // items, "item_id": keys % items})
