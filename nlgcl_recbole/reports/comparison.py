"""The tables and the report of a comparison."""

import json
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import ttest_rel

from nlgcl_recbole.models.ease import EASE
from nlgcl_recbole.models.registry import DEFAULT
from nlgcl_recbole.reports import plots
from nlgcl_recbole.reports.appendix import Origin, appendix
from nlgcl_recbole.reports.differences import described
from nlgcl_recbole.reports.entries import (
    Entry,
    Part,
    Runs,
    about,
    frame,
    metric_title,
    prefixed,
    shown_point,
)
from nlgcl_recbole.reports.page import page, write_files
from nlgcl_recbole.reports.tables import Cell, Table
from nlgcl_recbole.reports.verdict import REFERENCE_TITLES
from nlgcl_recbole.store.result import DataSummary, Reference

_LEVEL = 0.05
# A p-value earns a star for each of these that it is below.
_STARS = _LEVEL, 0.01, 0.001


def paired_p_value(one: np.ndarray, other: np.ndarray) -> float:
    """Two-sided. Samples that never differ, or have one member, are no evidence."""
    with warnings.catch_warnings(action="ignore"):
        return float(np.nan_to_num(ttest_rel(one, other).pvalue, nan=1.0))


def holm(p_values: list[float]) -> list[float]:
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    stepped = np.array(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.maximum.accumulate(stepped).clip(max=1)
    return adjusted.tolist()


class Comparison(Runs):
    """`results` is `results.csv` as a DataFrame, and `str()` gives the tables as text.

    `reference_results` is `references.csv`. `tuned` has the number of trials that each row had, of
    the `trials` that were asked for.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        data: DataSummary,
        references: Mapping[str, Reference],
        trials: int | None,
        tuned: Mapping[str, int],
    ) -> None:
        super().__init__(entries, data, references)
        self.reference_results = pd.DataFrame(
            {"reference": name, **own.test, **prefixed("unseen", own.test_unseen)}
            for name, own in references.items()
        )
        self._blends = entries[0].config.run.blend
        self.trials, self.tuned, self.results = trials, tuned, frame(entries, "model")
        own = [entry.name for entry in entries if entry.config.spec.own_class]
        self.reference = own[0] if own else DEFAULT if DEFAULT in self.runs else entries[0].name
        others = [model for model in self.ended if model != self.reference]
        self._rivals = others if self.reference in self.ended else []

    @cached_property
    def tables(self) -> list[Table]:
        tests = [self._significance()] if self.p_values else []
        has_unseen = any(own.test_unseen for own in self.references.values())
        unseen = [self._unseen()] if has_unseen else []
        return [self._accuracy(), *unseen, *tests, self._efficiency()]

    @cached_property
    def p_values(self) -> dict[tuple[str, str], float]:
        """By model and metric, against the reference, after Holm's correction."""

        def by_user(model: str, metric: str) -> np.ndarray:
            return np.mean([entry.result.arrays[metric] for entry in self.ended[model]], 0)

        arrays = {model: self.ended[model][0].result.arrays for model in self._rivals}
        pairs = [(m, k) for m in self._rivals for k in self.metrics if k in arrays[m]]
        raw = [paired_p_value(by_user(self.reference, k), by_user(m, k)) for m, k in pairs]
        return dict(zip(pairs, holm(raw), strict=True))

    def _gain(self, metric: str) -> str:
        best = max(self.merit(model, metric) for model in self._rivals)
        return f"{(self.merit(self.reference, metric) - best) / abs(best):+.1%}" if best else ""

    def _starred(self, model: str, metric: str) -> Cell:
        cell, p = self.cell(model, metric), self.p_values.get((model, metric), 1.0)
        return cell._replace(text=cell.text + "*" * sum(p < level for level in _STARS))

    def _accuracy(self) -> Table:
        rows: list[list[Cell | str]] = [
            [*self.label(model), *(self._starred(model, metric) for metric in self.metrics)]
            for model in self.runs
        ]
        rows += self._reference_rows("test")
        if self._rivals:
            gains = map(self._gain, self.metrics)
            rows.append([f"{self.reference} over the best other", "", *gains])
        stars = (
            f"Stars mark a difference from {self.reference}, in either direction: "
            + ", ".join(f"{'*' * n} p < {level}" for n, level in enumerate(_STARS, 1))
            + ", in t-tests paired by user, with Holm's correction."
        )
        notes = [self._method(), *[stars] * bool(self.p_values), *self._rows]
        notes += [self._about_references, *self._remarks()]
        return Table(f"Test accuracy on {self.data['name']}", self._header, rows, notes)

    def _unseen(self) -> Table:
        rows: list[list[Cell | str]] = [
            [*self.label(model), *(self.cell(model, k, "test_unseen") for k in self.metrics)]
            for model in self.runs
        ]
        rows += self._reference_rows("test_unseen")
        note = (
            "As in RecBole, test accuracy counts pairs that training has seen too. This table, "
            "test_unseen, leaves those out. The significance tests are not of these figures."
        )
        notes = [note, self._method(), *self._rows, self._about_references]
        title = f"Accuracy on the unseen test pairs of {self.data['name']}"
        return Table(title, self._header, rows, notes)

    @property
    def _header(self) -> list[str]:
        return ["Model", "Preset", *map(metric_title, self.metrics)]

    def _reference_rows(self, part: Part) -> list[list[Cell | str]]:
        return [
            [
                REFERENCE_TITLES[name],
                "reference",
                *(f"{getattr(own, part)[k]:.4f}" for k in self.metrics),
            ]
            for name, own in self.references.items()
        ]

    @property
    def _about_references(self) -> str:
        titles = " and ".join(REFERENCE_TITLES[name] for name in self.references)
        note = (
            f"The rows {titles} are untuned references, on the same test pairs. They take no part "
            "in the marks, the gain or the significance tests."
        )
        if any(own.knows_validation for own in self.references.values()):
            note += " Like a blend, and unlike a model alone, they know the validation window."
        return note

    def _method(self) -> str:
        settings, sample = self.training, self.training.valid_users
        stopping = (
            f"Training stops after {settings.stopping_step} validations with no gain in "
            f"{settings.valid_metric}{f' on at most {sample:,} users' if sample else ''}, "
            f"counted from epoch {settings.grace_epochs}, or after {settings.epochs} epochs."
            if settings.eval_step
            else f"Training takes {settings.epochs} epochs, with no validation."
        )
        if steps := settings.max_steps:
            stopping += f" No model takes more than {steps:,} steps, whatever its batch."
        ranking = "on one split, with every item ranked. The best and the runner-up are marked."
        return f"{self.spread}, {ranking} {stopping}"

    @property
    def _about_blend(self) -> str:
        if not self._blends:
            return "Each model is tested alone, with no blend."
        weights = "fitted on the validation pairs" if self.data["valid"] else "left unfitted"
        return (
            "Each model that has vectors is tested with the blend, which adds popularity and links "
            f"between items to its score, with weights {weights}. Early stopping and any tuning "
            "judged the model alone."
        )

    @cached_property
    def _rows(self) -> list[str]:
        """What each row is, and how much tuning it had. Every table's caption says it."""
        notes = [self._about_blend]
        for model, entry in self.firsts.items():
            notes.append(f"{model}: {described(entry.as_run)}")
            if self._blends and model in self.ended and not entry.result.blend:
                notes.append(f"{model}: tested alone, because a blend needs user and item vectors.")
            if entry.config.spec == EASE:
                notes.append(f"{model}: solved once, since no seed changes it.")
            if count := self.tuned[model]:
                trials = f"{count} trial{'s' * (count > 1)} on the validation pairs"
                notes.append(f"{model}: tuning chose {shown_point(entry.point)}, in {trials}.")
            elif self.trials:
                notes.append(f"{model}: not tuned, because its space has no key left to search.")
        return [*notes, *["No model was tuned here."] * (not self.trials), *self.earlier_tuning]

    def _remarks(self) -> list[str]:
        remarks = []
        for model in self.runs:
            said = self.mishaps(model)
            if won := [k for k in self.metrics if model in self._rivals and self._beats(model, k)]:
                said.append(f"beats {self.reference} in {', '.join(map(metric_title, won))}.")
            remarks += [f"{model}: {line}" for line in said]
        return remarks

    def _beats(self, model: str, metric: str) -> bool:
        return self.merit(model, metric) > self.merit(self.reference, metric)

    def _significance(self) -> Table:
        def cell(model: str, metric: str) -> str:
            p = self.p_values[model, metric]
            verdict = "better" if self._beats(model, metric) else "worse"
            chance = "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
            return f"{verdict if p < _LEVEL else 'unclear'}, {chance}"

        metrics = list(dict.fromkeys(metric for _, metric in self.p_values))
        users = len(self.ended[self.reference][0].result.arrays[metrics[0]])
        note = (
            f"Two-sided t-tests, paired by user: each of the {users:,} test users gives a score "
            "under either model, averaged over the seeds. Holm's correction covers all "
            f"{len(self.p_values)} tests, and the level is {_LEVEL}. They allow for chance in the "
            "users, not in the training."
        )
        rows = [[model, *(cell(model, metric) for metric in metrics)] for model in self._rivals]
        header = ["Model", *map(metric_title, metrics)]
        return Table(f"Each model against {self.reference}", header, rows, [note, *self._rows])

    def _efficiency(self) -> Table:
        forms = {"epoch_seconds": ".2f", "epochs": ".0f", "seconds": ".1f", "peak_mib": ",.0f"}
        forms |= {"blend_seconds": ".1f"} if self._blends else {}
        rows = [
            [*self.label(model), *(format(self.cost(model, k), form) for k, form in forms.items())]
            for model in self.ended
        ]
        configs = [entry.result.config for runs in self.ended.values() for entry in runs]
        where = " or ".join(sorted({f"{c['device']} (threads: {c['threads']})" for c in configs}))
        note = (
            f"Means over the seeds, on {where}. An epoch is without its validation. The total is "
            "building, training and validating the model. Memory is the peak main memory of its "
            "process, libraries included."
        )
        header = ["Model", "Preset", "Seconds an epoch", "Epochs", "Total seconds", "Peak MiB"]
        if self._blends:
            header.append("Blend seconds")
            note += " The blend's seconds are not in the total, but its memory is in the peak."
        return Table("Efficiency", header, rows, [note, *self._rows] if rows else [])

    def write(self, folder: Path, origin: Origin) -> None:
        lines = {
            model: [plots.validation_curve(entry.result.history, "elapsed") for entry in runs]
            for model, runs in self.ended.items()
        }
        blocks: list[Any] = list(self.tables)
        if any(xs for runs in lines.values() for xs, _ in runs):
            title = "Validation accuracy against wall time"
            blocks.append(plots.curves(title, "seconds", self.training.valid_metric, lines, "log"))
        blocks += appendix(origin, self.firsts)
        settings = {model: runs[0].result.config for model, runs in self.ended.items()}
        report = page(f"Models compared on {self.data['name']}", [about(self.data)], blocks)
        contents = {
            "results.csv": self.results.to_csv(index=False),
            "references.csv": self.reference_results.to_csv(index=False),
            "results.md": "\n\n".join(table.markdown() for table in self.tables) + "\n",
            "results.tex": "\n\n".join(table.latex() for table in self.tables) + "\n",
            "settings.json": json.dumps(settings, indent=2) + "\n",
            "report.html": report,
        }
        write_files(folder, contents)
