"""The tables and the report of a comparison."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nlgcl_recbole.host import properties
from nlgcl_recbole.reports import figures
from nlgcl_recbole.reports.entries import (
    Entry,
    about,
    frame,
    mean_and_deviation,
    metric_title,
    shown_point,
)
from nlgcl_recbole.reports.page import page, write_files
from nlgcl_recbole.reports.statistics import holm, paired_p_value
from nlgcl_recbole.reports.tables import BEST, RUNNER_UP, Cell, Table
from nlgcl_recbole.training.stopping import sign_of

_LEVEL = 0.05


class Comparison:
    """`results` is `results.csv` as a DataFrame, and `str()` gives the tables as text."""

    def __init__(
        self, entries: Sequence[Entry], data: Mapping[str, Any], trials: int | None
    ) -> None:
        self.entries, self.data, self.trials = entries, data, trials
        self.results = frame(entries, "model")
        self.runs: defaultdict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            self.runs[entry.name].append(entry)
        # A mean over only the seeds that ended would flatter a model that diverges.
        self.ended = {m: r for m, r in self.runs.items() if all(e.status != "failed" for e in r)}
        self.reference = "NLGCL" if "NLGCL" in self.runs else entries[0].name
        self.metrics = next((list(runs[0].facts["test"]) for runs in self.ended.values()), [])

    def __str__(self) -> str:
        return "\n\n".join(table.text() for table in self.tables)

    @cached_property
    def tables(self) -> list[Table]:
        tests = [self._significance()] if self.p_values else []
        return [self._accuracy(), *tests, self._efficiency()]

    def _scores(self, model: str, metric: str) -> list[float]:
        return [entry.facts["test"][metric] for entry in self.ended[model]]

    def _merit(self, model: str, metric: str) -> float:
        return sign_of(metric) * float(np.mean(self._scores(model, metric)))

    @cached_property
    def _rivals(self) -> list[str]:
        return (
            [m for m in self.ended if m != self.reference] if self.reference in self.ended else []
        )

    @cached_property
    def p_values(self) -> dict[tuple[str, str], float]:
        """By model and metric, against the reference, after Holm's correction."""

        def by_user(model: str, metric: str) -> np.ndarray:
            return np.mean([entry.arrays[metric] for entry in self.ended[model]], 0)

        pairs = [(m, k) for m in self._rivals for k in self.metrics if k in self.ended[m][0].arrays]
        raw = [paired_p_value(by_user(self.reference, k), by_user(m, k)) for m, k in pairs]
        return dict(zip(pairs, holm(raw), strict=True))

    def _label(self, model: str) -> list[str]:
        runs = self.runs[model]
        counts, label = Counter(entry.status for entry in runs), model
        if status := next((s for s in ("failed", "capped") if counts[s]), None):
            share = f" in {counts[status]} of {len(runs)}" if counts[status] < len(runs) else ""
            label += f" ({status}{share})"
        return [label, runs[0].settings["preset"]]

    def _cell(self, model: str, metric: str) -> Cell:
        if model not in self.ended:
            return Cell("")
        ahead = sum(self._merit(m, metric) > self._merit(model, metric) for m in self.ended)
        rank = {0: BEST, 1: RUNNER_UP}.get(ahead) if len(self.ended) > 1 else None
        return Cell(mean_and_deviation(self._scores(model, metric)), rank)

    def _gain(self, metric: str) -> str:
        best = max(self._merit(model, metric) for model in self._rivals)
        return f"{(self._merit(self.reference, metric) - best) / abs(best):+.1%}" if best else ""

    def _accuracy(self) -> Table:
        rows: list[list[Cell | str]] = [
            [*self._label(model), *(self._cell(model, metric) for metric in self.metrics)]
            for model in self.runs
        ]
        if self._rivals:
            rows.append(
                [f"{self.reference} over the best other", "", *map(self._gain, self.metrics)]
            )
        header = ["Model", "Preset", *map(metric_title, self.metrics)]
        return Table(
            f"Test accuracy on {self.data['name']}",
            header,
            rows,
            [self._method(), *self._remarks()],
        )

    def _method(self) -> str:
        settings, seeds = self.entries[0].settings, len(self.runs[self.reference])
        spread = f"Mean ± sample deviation over {seeds} training seeds" if seeds > 1 else "One seed"
        sample = settings["valid_users"]
        stopping = (
            f"Training stops after {settings['stopping_step']} validations with no gain in "
            f"{settings['valid_metric']}{f' on at most {sample:,} users' if sample else ''}, "
            f"counted from epoch {settings['grace_epochs']}, or after {settings['epochs']} epochs."
            if settings["eval_step"]
            else f"Training takes {settings['epochs']} epochs, with no validation."
        )
        tuning = (
            f"Each model had {self.trials} trials on the validation pairs."
            if self.trials
            else "No model was tuned here."
        )
        ranking = "on one split, with every item ranked. The best and the runner-up are marked."
        return f"{spread}, {ranking} {stopping} {tuning}"

    def _remarks(self) -> list[str]:
        remarks, defects = [], properties.ours("defects")
        for model, runs in self.runs.items():
            said = [f"failed. {e.facts['error']}" for e in runs if e.status == "failed"]
            if any(entry.status == "capped" for entry in runs):
                said.append(
                    f"cut short by the limit of {runs[0].settings['time_limit']:g} s a run."
                )
            said += [line for entry in runs for line in entry.facts.get("remarks", ())]
            said += [defects[model]] if model in defects else []
            said += (
                [f"tuning chose {shown_point(runs[0].point)}."]
                if self.trials and model in self.ended
                else []
            )
            won = [
                k
                for k in self.metrics
                if model in self._rivals and self._merit(model, k) > self._merit(self.reference, k)
            ]
            said += (
                [f"beats {self.reference} in {', '.join(map(metric_title, won))}."] if won else []
            )
            remarks += [f"{model}: {line}" for line in dict.fromkeys(said)]
        return remarks

    def _significance(self) -> Table:
        def cell(model: str, metric: str) -> str:
            p = self.p_values[model, metric]
            verdict = (
                "better"
                if self._merit(model, metric) > self._merit(self.reference, metric)
                else "worse"
            )
            chance = "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
            return f"{verdict if p < _LEVEL else 'unclear'}, {chance}"

        metrics = list(dict.fromkeys(metric for _, metric in self.p_values))
        users = len(self.ended[self.reference][0].arrays[metrics[0]])
        note = (
            f"Two-sided t-tests, paired by user: each of the {users:,} test users gives a score "
            "under either model, averaged over the seeds. Holm's correction covers all "
            f"{len(self.p_values)} tests, and the level is {_LEVEL}. They allow for chance in the "
            "users, not in the training."
        )
        rows = [[model, *(cell(model, metric) for metric in metrics)] for model in self._rivals]
        return Table(
            f"Each model against {self.reference}",
            ["Model", *map(metric_title, metrics)],
            rows,
            [note],
        )

    def _efficiency(self) -> Table:
        forms = {"epoch_seconds": ".2f", "epochs": ".0f", "seconds": ".1f", "peak_mib": ",.0f"}
        rows = [
            [
                *self._label(model),
                *(format(np.mean([e.costs[k] for e in runs]), f) for k, f in forms.items()),
            ]
            for model, runs in self.ended.items()
        ]
        configs = [entry.facts["config"] for runs in self.ended.values() for entry in runs]
        where = " or ".join(sorted({f"{c['device']} (threads: {c['threads']})" for c in configs}))
        note = (
            f"Means over the seeds, on {where}. An epoch is without its validation. The total is "
            "building, training and validating the model. Memory is the peak main memory of its "
            "process, libraries included."
        )
        header = ["Model", "Preset", "Seconds an epoch", "Epochs", "Total seconds", "Peak MiB"]
        return Table("Efficiency", header, rows, [note] if rows else [])

    def write(self, folder: Path) -> None:
        lines = {
            model: [figures.validation_curve(entry.facts["history"], "elapsed") for entry in runs]
            for model, runs in self.ended.items()
        }
        metric = self.entries[0].settings["valid_metric"]
        curves = figures.curves(
            "Validation accuracy against wall time", "seconds", metric, lines, "log"
        )
        has_curves = any(xs for runs in lines.values() for xs, _ in runs)
        blocks: list[Any] = [*self.tables, *([curves] if has_curves else [])]
        settings = {model: runs[0].facts["config"] for model, runs in self.ended.items()}
        contents = {
            "results.csv": self.results.to_csv(index=False),
            "results.md": "\n\n".join(table.markdown() for table in self.tables) + "\n",
            "results.tex": "\n\n".join(table.latex() for table in self.tables) + "\n",
            "settings.json": json.dumps(settings, indent=2) + "\n",
            "report.html": page(
                f"Models compared on {self.data['name']}", [about(self.data)], blocks
            ),
        }
        write_files(folder, contents)
