"""A study's design and its runs, which its tables and its plots both read."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from nlgcl_recbole.reports.entries import Entry, Runs
from nlgcl_recbole.settings.schema import StudyDesign
from nlgcl_recbole.store.result import DataSummary

_STRATA = 5


def _stratum_labels(counts: np.ndarray) -> pd.Series:
    """Groups of about equal size, named by their range. Equal counts share a group."""
    cuts = np.unique(np.quantile(counts, np.arange(1, _STRATA) / _STRATA, method="lower"))
    groups = pd.Series(counts).groupby(np.searchsorted(cuts, counts))
    low, high = groups.transform("min"), groups.transform("max")
    labels = low.astype(str).where(low == high, low.astype(str) + " to " + high.astype(str))
    return labels.astype(pd.CategoricalDtype(labels[low.argsort()].unique(), ordered=True))


class StudyRuns(Runs):
    def __init__(self, design: StudyDesign, entries: Sequence[Entry], data: DataSummary) -> None:
        super().__init__(entries, data)
        chosen = entries[0].config.training.valid_metric.lower()
        self.design = design
        self.metric = chosen if chosen in self.metrics else next(iter(self.metrics), chosen)

    @cached_property
    def strata(self) -> pd.DataFrame:
        """For `sparsity`: each model's mean score in each group of users, and of items."""
        rows, k = [], min(self.entries[0].config.training.topk)
        for model, runs in self.ended.items():
            arrays = runs[0].result.arrays
            by_user = [m for m in (self.metric, *self.metrics) if m in arrays][:1]
            sides = [("activity", m, m) for m in by_user] + [("popularity", "found", f"recall@{k}")]
            for by, key, metric in sides:
                scores = pd.Series(np.mean([entry.result.arrays[key] for entry in runs], 0))
                for label, part in scores.groupby(_stratum_labels(arrays[by]), observed=True):
                    rows.append((model, by, label, len(part), metric, part.mean()))
        return pd.DataFrame(
            rows, columns=["model", "by", "training_pairs", "size", "metric", "score"]
        )
