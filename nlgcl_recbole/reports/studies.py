"""The tables and the report of a study."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nlgcl_recbole.reports import study_plots
from nlgcl_recbole.reports.entries import (
    Entry,
    Runs,
    about,
    frame,
    mean_and_deviation,
    metric_title,
)
from nlgcl_recbole.reports.page import page, rendered, write_files
from nlgcl_recbole.reports.tables import Cell, Table

_STRATA = 5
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


def _stratum_labels(counts: np.ndarray) -> pd.Series:
    """Groups of about equal size, named by their range. Equal counts share a group."""
    cuts = np.unique(np.quantile(counts, np.arange(1, _STRATA) / _STRATA, method="lower"))
    groups = pd.Series(counts).groupby(np.searchsorted(cuts, counts))
    low, high = groups.transform("min"), groups.transform("max")
    labels = low.astype(str).where(low == high, low.astype(str) + " to " + high.astype(str))
    return labels.astype(pd.CategoricalDtype(labels[low.argsort()].unique(), ordered=True))


class Study(Runs):
    """`results` is `results.csv` as a DataFrame, and `str()` gives the tables as text."""

    def __init__(
        self,
        name: str,
        design: Mapping[str, Any],
        entries: Sequence[Entry],
        data: Mapping[str, Any],
        omitted: Mapping[str, str],
    ) -> None:
        super().__init__(entries, data)
        self.name, self.design, self.omitted = name, design, omitted
        chosen = entries[0].settings["valid_metric"].lower()
        self.metric = chosen if chosen in self.metrics else next(iter(self.metrics), chosen)
        self.probed = [key for key in _PROBED if any(key in entry.arrays for entry in entries)]
        self.results = frame(entries, "variant")
        for key in self.probed:
            self.results[key] = [float(entry.arrays.get(key, np.nan)) for entry in entries]

    @cached_property
    def strata(self) -> pd.DataFrame:
        """For `sparsity`: each model's mean score in each group of users, and of items."""
        rows, k = [], min(self.entries[0].settings["topk"])
        for model, runs in self.ended.items():
            arrays = runs[0].arrays
            by_user = [m for m in (self.metric, *self.metrics) if m in arrays][:1]
            sides = [("activity", m, m) for m in by_user] + [("popularity", "found", f"recall@{k}")]
            for by, key, metric in sides:
                scores = pd.Series(np.mean([entry.arrays[key] for entry in runs], 0))
                for label, part in scores.groupby(_stratum_labels(arrays[by]), observed=True):
                    rows.append((model, by, label, len(part), metric, part.mean()))
        return pd.DataFrame(
            rows, columns=["model", "by", "training_pairs", "size", "metric", "score"]
        )

    @cached_property
    def tables(self) -> list[Table]:
        def row(label: str) -> list[Cell | str]:
            runs = self.ended.get(label)
            if not runs:
                return [*self.label(label), *[""] * (len(header) - 2)]
            return [
                *self.label(label),
                *(self.cell(label, metric) for metric in self.metrics),
                *(
                    mean_and_deviation((float(e.arrays[key]) for e in runs), 3)
                    for key in self.probed
                ),
                f"{self.cost(label, 'epoch_seconds'):.2f}",
                f"{self.cost(label, 'seconds'):.1f}",
            ]

        header = [
            "Variant",
            "Preset",
            *map(metric_title, self.metrics),
            *(_PROBED[k] for k in self.probed),
        ]
        header += ["Seconds an epoch", "Total seconds"]
        notes = [f"Test accuracy. {self.spread}, on one split."]
        notes += [f"{label}: left out. {why}" for label, why in self.omitted.items()]
        notes += [_GEOMETRY] if "alignment" in self.probed else []
        notes += [f"{label}: {line}" for label in self.runs for line in self.mishaps(label)]
        main = Table(self.design["question"], header, [row(label) for label in self.runs], notes)
        return [main, *(self._strata_tables() if "coverage" in self.probed else [])]

    def _strata_tables(self) -> list[Table]:
        notes = {
            "activity": "Test users, grouped by their count of training pairs.",
            "popularity": "Test pairs, grouped by their item's count of training pairs. Coverage "
            "is the share of the catalogue in some user's list of this length.",
        }
        tables = []
        for by, part in self.strata.groupby("by"):
            rows = [
                [m, *(f"{s:.4f}" for s in p.score)] for m, p in part.groupby("model", sort=False)
            ]
            title = f"{metric_title(part.metric.iloc[0])} by {by}"
            tables.append(Table(title, ["Model", *part.training_pairs.unique()], rows, [notes[by]]))
        return tables

    def write(self, folder: Path) -> None:
        figure = getattr(study_plots, self.design["figure"])(self) if self.ended else None
        blocks = [figure, *self.tables] if figure else self.tables
        contents: dict[str, str | bytes | None] = {"results.csv": self.results.to_csv(index=False)}
        contents |= {
            f"{self.name}.{kind}": figure and rendered(figure, kind) for kind in ("png", "pdf")
        }
        contents["strata.csv"] = (
            self.strata.to_csv(index=False) if "coverage" in self.probed else None
        )
        title = f"The study {self.name} on {self.data['name']}"
        write_files(folder, contents | {"report.html": page(title, [about(self.data)], blocks)})
