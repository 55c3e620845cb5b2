"""Tested runs, and what every report says of them."""

import json
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nlgcl_recbole.host.schema import RANKING_METRICS

_SPELLING = {name.lower(): name for name in RANKING_METRICS}


class Entry(NamedTuple):
    """One run. `point` is what a search chose or a study set; `facts` may be only an `error`."""

    name: str
    settings: Mapping[str, Any]
    point: Mapping[str, Any]
    facts: Mapping[str, Any]
    arrays: Mapping[str, np.ndarray]

    @property
    def status(self) -> str:
        return "failed" if "error" in self.facts else "capped" if self.facts["capped"] else "ok"

    @property
    def costs(self) -> dict[str, float]:
        facts = self.facts
        epoch_seconds = statistics.median(row["train_seconds"] for row in facts["history"])
        kept = ("epochs", "best_epoch", "seconds", "peak_mib")
        return {"epoch_seconds": epoch_seconds} | {key: facts[key] for key in kept}


def metric_title(name: str) -> str:
    metric, at, k = name.lower().partition("@")
    return _SPELLING[metric] + at + k


def mean_and_deviation(values: Iterable[float], places: int = 4) -> str:
    """The deviation is the sample's, and needs two values."""
    sample = np.array(list(values))
    return f"{sample.mean():.{places}f}" + (
        f" ± {sample.std(ddof=1):.{places}f}" if len(sample) > 1 else ""
    )


def shown_point(point: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in point.items()) or "its defaults"


def about(data: Mapping[str, Any]) -> str:
    return (
        f"{data['users']:,} users, {data['items']:,} items and {data['pairs']:,} pairs: "
        f"{data['train']:,} to train, {data['valid']:,} to validate and {data['test']:,} to test."
    )


def frame(entries: Sequence[Entry], name: str) -> pd.DataFrame:
    """A row for each run, and a column for each test metric."""
    rows = []
    for entry in entries:
        settings, facts = entry.settings, entry.facts
        row = {name: entry.name, "preset": settings["preset"], "seed": settings["seed"]}
        row["status"] = entry.status
        if entry.status != "failed":
            row |= facts["test"] | {f"valid_{key}": value for key, value in facts["valid"].items()}
            row |= entry.costs | {"threads": facts["config"]["threads"]}
        rows.append(row)
    table = pd.DataFrame(rows)
    table["chosen"] = [json.dumps(dict(entry.point)) for entry in entries]
    table["error"] = [failure(entry.facts) for entry in entries]
    return table


def failure(facts: Mapping[str, Any]) -> str:
    """It starts with our own word, so that no spreadsheet takes it for a formula."""
    return f"Failed: {facts['error']}" if "error" in facts else ""
