"""The tables and the report of a study."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from nlgcl_recbole.reports import study_plots
from nlgcl_recbole.reports.appendix import Origin, appendix
from nlgcl_recbole.reports.differences import changes, described
from nlgcl_recbole.reports.entries import Entry, about, frame, mean_and_deviation, metric_title
from nlgcl_recbole.reports.page import page, rendered, write_files
from nlgcl_recbole.reports.tables import Cell, Table
from nlgcl_recbole.settings.schema import StudyDesign
from nlgcl_recbole.store.result import DataSummary, Reference

_PROBED = {
    "alignment": "Alignment",
    "user_uniformity": "Users' uniformity",
    "item_uniformity": "Items' uniformity",
    "coverage": "Coverage",
}
_GEOMETRY = (
    "On unit vectors, lower is better. Alignment is the mean squared distance within a test pair. "
    "Uniformity is log mean exp(−2 · squared distance) among at most 3,000 nodes."
)


class Study(study_plots.StudyRuns):
    """`results` is `results.csv` as a DataFrame, and `str()` gives the tables as text."""

    def __init__(
        self,
        name: str,
        design: StudyDesign,
        entries: Sequence[Entry],
        data: DataSummary,
        references: Mapping[str, Reference],
        omitted: Mapping[str, str],
    ) -> None:
        super().__init__(design, entries, data, references)
        self.name, self.omitted, self.results = name, omitted, frame(entries, "variant")
        arrays = [{} if entry.error else entry.result.arrays for entry in entries]
        self.probed = [key for key in _PROBED if any(key in own for own in arrays)]
        for key in self.probed:
            self.results[key] = [float(own.get(key, np.nan)) for own in arrays]

    @cached_property
    def tables(self) -> list[Table]:
        def row(label: str) -> list[Cell | str]:
            if not (runs := self.ended.get(label)):
                return [*self.label(label), *[""] * (len(header) - 2)]
            probed = ([float(entry.result.arrays[key]) for entry in runs] for key in self.probed)
            return [
                *self.label(label),
                *(self.cell(label, metric) for metric in self.metrics),
                *(mean_and_deviation(values, 3) for values in probed),
                f"{self.cost(label, 'epoch_seconds'):.2f}",
                f"{self.cost(label, 'seconds'):.1f}",
            ]

        header = ["Variant", "Preset", *map(metric_title, self.metrics)]
        header += [*(_PROBED[key] for key in self.probed), "Seconds an epoch", "Total seconds"]
        notes = [f"Test accuracy. {self.spread}, on one split."]
        notes += [f"{label}: left out. {why}" for label, why in self.omitted.items()]
        notes += [_GEOMETRY] if "alignment" in self.probed else []
        notes += [f"{label}: {line}" for label in self.runs for line in self.mishaps(label)]
        notes += self._differences
        main = Table(self.design.question, header, [row(label) for label in self.runs], notes)
        return [main, *(self._strata_tables() if "coverage" in self.probed else [])]

    @cached_property
    def _differences(self) -> list[str]:
        """Variants of one model share most of theirs, which are said once."""
        configs = {label: entry.as_run for label, entry in self.firsts.items()}
        tuning = ["No row was tuned here.", *self.earlier_tuning]
        if self.design.models:
            return [*(f"{label}: {described(own)}" for label, own in configs.items()), *tuning]
        found = {label: changes(own) for label, own in configs.items()}
        shared = [
            one for one in next(iter(found.values())) if all(one in f for f in found.values())
        ]
        model = f"the published {self.entries[0].config.spec.family}"
        notes = [f"Every row differs from {model} by {', '.join(shared)}."] if shared else []
        for label, own in found.items():
            if rest := ", ".join(one for one in own if one not in shared):
                notes.append(f"{label}: {'also' if shared else f'differs from {model}'} by {rest}.")
            elif not shared:
                notes.append(f"{label}: follows {model}.")
        return notes + tuning

    def _strata_tables(self) -> list[Table]:
        notes = {
            "activity": "Test users, grouped by their count of training pairs.",
            "popularity": "Test pairs, grouped by their item's count of training pairs. Coverage "
            "is the share of the catalogue in some user's list of this length.",
        }
        tables = []
        for by, part in self.strata.groupby("by"):
            scores = part.groupby("model", sort=False).score
            rows = [[model, *(f"{score:.4f}" for score in own)] for model, own in scores]
            title = f"{metric_title(part.metric.iloc[0])} by {by}"
            header = ["Model", *part.training_pairs.unique()]
            tables.append(Table(title, header, rows, [notes[by], *self._differences]))
        return tables

    def write(self, folder: Path, origin: Origin) -> None:
        figure = getattr(study_plots, self.design.plot)(self) if self.ended else None
        tables = [*self.tables, *appendix(origin, self.firsts)]
        blocks = [figure, *tables] if figure else tables
        contents: dict[str, str | bytes | None] = {"results.csv": self.results.to_csv(index=False)}
        for kind in ("png", "pdf"):
            contents[f"{self.name}.{kind}"] = figure and rendered(figure, kind)
        has_strata = "coverage" in self.probed
        contents["strata.csv"] = self.strata.to_csv(index=False) if has_strata else None
        title = f"The study {self.name} on {self.data['name']}"
        write_files(folder, contents | {"report.html": page(title, [about(self.data)], blocks)})
