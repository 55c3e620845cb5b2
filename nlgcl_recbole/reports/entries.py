"""Tested runs, and what every report says of them."""

import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from nlgcl_recbole.reports.differences import FAST_WAS_TUNED
from nlgcl_recbole.reports.tables import BEST, RUNNER_UP, Cell, Table
from nlgcl_recbole.reports.verdict import still_climbing
from nlgcl_recbole.settings import properties
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.settings.schema import RANKING_METRICS, sign_of
from nlgcl_recbole.store.result import DataSummary, Failure, FitResult, Metrics, Reference

_SPELLING = {name.lower(): name for name in RANKING_METRICS}
# A smaller difference may not show in a table.
_ROUNDING = 1e-4
# The test pairs, or only those that training has not seen.
Part = Literal["test", "test_unseen"]


class Entry(NamedTuple):
    """A trial and its outcome. `point` is what a search chose or a study set."""

    name: str
    config: RunConfig
    point: Mapping[str, Any]
    outcome: FitResult | Failure

    @property
    def error(self) -> str:
        return self.outcome.error if isinstance(self.outcome, Failure) else ""

    @property
    def result(self) -> FitResult:
        assert isinstance(self.outcome, FitResult)
        return self.outcome

    @property
    def as_run(self) -> RunConfig:
        """With the precision that its machine gave it, and no mix if nothing fitted one."""
        if self.error:
            return self.config
        used = {"precision": self.result.config.get("precision", "float32")}
        if all(epoch["valid"] is None for epoch in self.result.history):
            used["fitted_mix"] = False
        return self.config.changed(**used)

    @property
    def status(self) -> str:
        return "failed" if self.error else "capped" if self.result.capped else "ok"

    @property
    def costs(self) -> dict[str, float]:
        result = self.result
        epoch_seconds = statistics.median(row["train_seconds"] for row in result.history)
        kept = ["epochs", "best_epoch", "seconds", "peak_mib"]
        kept += ["blend_seconds"] * self.config.run.blend
        return {"epoch_seconds": epoch_seconds} | {key: getattr(result, key) for key in kept}

    @property
    def failure(self) -> str:
        """It starts with our own word, so that no spreadsheet takes it for a formula."""
        return self.error and f"Failed: {self.error}"


def metric_title(name: str) -> str:
    metric, at, k = name.lower().partition("@")
    return _SPELLING[metric] + at + k


def mean_and_deviation(values: Iterable[float], places: int = 4) -> str:
    """The deviation is the sample's, and needs two values."""
    sample = np.array(list(values))
    deviation = f" ± {sample.std(ddof=1):.{places}f}" if len(sample) > 1 else ""
    return f"{sample.mean():.{places}f}{deviation}"


def shown_point(point: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in point.items()) or "its defaults"


def about(data: DataSummary) -> str:
    return (
        f"{data['users']:,} users, {data['items']:,} items and {data['pairs']:,} pairs: "
        f"{data['train']:,} to train, {data['valid']:,} to validate and {data['test']:,} to test."
    )


def prefixed(prefix: str, metrics: Metrics) -> dict[str, float]:
    return {f"{prefix}_{key}": value for key, value in metrics.items()}


def frame(entries: Sequence[Entry], name: str) -> pd.DataFrame:
    """A row for each run, and a column for each test metric."""
    rows = []
    for entry in entries:
        run = entry.config.run
        row = {name: entry.name, "preset": run.preset, "seed": run.seed, "status": entry.status}
        if not entry.error:
            result = entry.result
            row |= {**result.test} | prefixed("valid", result.valid)
            row |= prefixed("unseen", result.test_unseen)
            if entry.config.run.blend:
                row |= prefixed("alone", result.test_model_alone or result.test)
            row |= entry.costs | {"threads": result.config["threads"]}
        rows.append(row)
    table = pd.DataFrame(rows)
    table["chosen"] = [json.dumps(dict(entry.point)) for entry in entries]
    table["error"] = [entry.failure for entry in entries]
    return table


def metrics_table(title: str, columns: Mapping[str, Metrics], *notes: str) -> Table:
    """A column that has no metrics is left out."""
    columns = {name: metrics for name, metrics in columns.items() if metrics}
    rows = [[metric_title(k), *(f"{c[k]:.4f}" for c in columns.values())] for k in columns["Test"]]
    return Table(title, ["Metric", *columns], rows, notes)


class Runs:
    """Tested runs, grouped by name. Each group has one run for each seed."""

    def __init__(
        self, entries: Sequence[Entry], data: DataSummary, references: Mapping[str, Reference]
    ) -> None:
        self.entries, self.data, self.training = entries, data, entries[0].config.training
        self.references = references
        self.runs: defaultdict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            self.runs[entry.name].append(entry)
        # A mean over only the seeds that ended would flatter a model that diverges.
        self.ended = {m: r for m, r in self.runs.items() if all(not e.error for e in r)}
        self.metrics = next((list(runs[0].result.test) for runs in self.ended.values()), [])
        chosen = self.training.valid_metric.lower()
        self.metric = chosen if chosen in self.metrics else next(iter(self.metrics), chosen)
        seeds = len(entries) // len(self.runs)
        self.spread = (
            f"Mean ± sample deviation over {seeds} training seeds" if seeds > 1 else "One seed"
        )

    @cached_property
    def tables(self) -> list[Table]:
        raise NotImplementedError

    def __str__(self) -> str:
        """In a terminal the tables stand together, so a note that they share is given once."""
        said: set[str] = set()
        texts = []
        for table in self.tables:
            texts.append(replace(table, notes=[n for n in table.notes if n not in said]).text())
            said.update(table.notes)
        return "\n\n".join(texts)

    @property
    def firsts(self) -> dict[str, Entry]:
        return {name: runs[0] for name, runs in self.runs.items()}

    @property
    def earlier_tuning(self) -> list[str]:
        is_fast = any(entry.config.run.preset == "fast" for entry in self.entries)
        return [FAST_WAS_TUNED] if is_fast else []

    def scores(self, name: str, metric: str, part: Part = "test") -> list[float]:
        return [getattr(entry.result, part)[metric] for entry in self.ended[name]]

    def merit(self, name: str, metric: str, part: Part = "test") -> float:
        return sign_of(metric) * float(np.mean(self.scores(name, metric, part)))

    def cost(self, name: str, kind: str) -> float:
        return float(np.mean([entry.costs[kind] for entry in self.ended[name]]))

    def label(self, name: str) -> list[str]:
        """The name, with whether it failed or was capped; and the preset."""
        runs = self.runs[name]
        counts = Counter(entry.status for entry in runs)
        if status := next((s for s in ("failed", "capped") if counts[s]), None):
            share = f" in {counts[status]} of {len(runs)}" if counts[status] < len(runs) else ""
            name += f" ({status}{share})"
        return [name, runs[0].config.run.preset]

    def cell(self, name: str, metric: str, part: Part = "test") -> Cell:
        if name not in self.ended:
            return Cell("")
        merits = {other: self.merit(other, metric, part) for other in self.ended}
        ahead = sum(merit > merits[name] for merit in merits.values())
        rank = {0: BEST, 1: RUNNER_UP}.get(ahead) if len(self.ended) > 1 else None
        return Cell(mean_and_deviation(self.scores(name, metric, part)), rank)

    def _is_near_chance(self, entry: Entry) -> bool:
        """A random list of `k` items recalls about `k / items`."""
        k = min(entry.config.training.topk)
        return entry.result.test.get(f"recall@{k}", np.inf) < 1.5 * k / self.data["items"] < 1

    def _below_popularity(self, name: str) -> list[str]:
        kind = "trending" if "trending" in self.references else "popularity"
        ours = np.mean(self.scores(name, self.metric))
        theirs = self.references[kind].test[self.metric]
        if sign_of(self.metric) * (theirs - ours) <= _ROUNDING:
            return []
        figures = f"{metric_title(self.metric)}: {ours:.4f} against {theirs:.4f}"
        return [f"ended below {'recent ' * (kind == 'trending')}popularity in {figures}."]

    def mishaps(self, name: str) -> list[str]:
        runs = self.runs[name]
        said = [f"failed. {entry.error}" for entry in runs if entry.error]
        if any(entry.status == "capped" for entry in runs):
            limit = runs[0].config.training.time_limit
            said.append(f"cut short by the limit of {limit:g} s a run.")
        if any(map(self._is_near_chance, self.ended.get(name, ()))):
            said.append("ended near chance. A slow starter needs a larger --stopping_step.")
        said += self._below_popularity(name) if name in self.ended else []
        for result in (entry.result for entry in runs if not entry.error):
            said += [*still_climbing(result.history, self.training.valid_metric), *result.remarks]
        said += filter(None, [properties.ours("defects").get(runs[0].config.spec.name)])
        return list(dict.fromkeys(said))
