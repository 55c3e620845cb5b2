"""Each study's plot, and the runs that it shows."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import vonmises

from nlgcl_recbole.reports.entries import Entry, Runs, metric_title
from nlgcl_recbole.reports.plots import blank, literal
from nlgcl_recbole.settings.schema import StudyDesign
from nlgcl_recbole.store.result import DataSummary, Reference

# Of the kernel that smooths the angles: about 0.14 radians wide.
_CONCENTRATION = 50
_STRATA = 5


def _stratum_labels(counts: np.ndarray) -> pd.Series:
    """Groups of about equal size, named by their range. Equal counts share a group."""
    cuts = np.unique(np.quantile(counts, np.arange(1, _STRATA) / _STRATA, method="lower"))
    groups = pd.Series(counts).groupby(np.searchsorted(cuts, counts))
    low, high = groups.transform("min"), groups.transform("max")
    labels = low.astype(str).where(low == high, low.astype(str) + " to " + high.astype(str))
    return labels.astype(pd.CategoricalDtype(labels[low.argsort()].unique(), ordered=True))


class StudyRuns(Runs):
    def __init__(
        self,
        design: StudyDesign,
        entries: Sequence[Entry],
        data: DataSummary,
        references: Mapping[str, Reference],
    ) -> None:
        super().__init__(entries, data, references)
        self.design = design

    @cached_property
    def strata(self) -> pd.DataFrame:
        """For `sparsity`: each model's mean score in each group of users, and of items."""
        rows, k = [], min(self.training.topk)
        for model, runs in self.ended.items():
            arrays = runs[0].result.arrays
            by_user = [m for m in (self.metric, *self.metrics) if m in arrays][:1]
            sides = [("activity", m, m) for m in by_user] + [("popularity", "found", f"recall@{k}")]
            for by, key, metric in sides:
                scores = pd.Series(np.mean([entry.result.arrays[key] for entry in runs], 0))
                for label, part in scores.groupby(_stratum_labels(arrays[by]), observed=True):
                    rows.append((model, by, label, len(part), metric, part.mean()))
        columns = ["model", "by", "training_pairs", "size", "metric", "score"]
        return pd.DataFrame(rows, columns=columns)


def _summary(study: StudyRuns) -> tuple[list[str], np.ndarray, np.ndarray | None]:
    scores = np.array([study.scores(label, study.metric) for label in study.ended])
    return list(study.ended), scores.mean(1), scores.std(1, ddof=1) if scores.shape[1] > 1 else None


def _measure(study: StudyRuns) -> str:
    return f"test {metric_title(study.metric)}"


def bars(study: StudyRuns) -> Figure:
    figure, axes = blank(study.design.question, "", _measure(study))
    labels, means, deviations = _summary(study)
    axes.bar_label(axes.bar(labels, means, 0.55, yerr=deviations), fmt="%.4f", padding=3)
    axes.margins(y=0.1)
    return figure


def against_time(study: StudyRuns) -> Figure:
    figure, axes = blank(study.design.question, "total seconds", _measure(study))
    labels, means, deviations = _summary(study)
    for place, label in enumerate(labels):
        spread = None if deviations is None else deviations[place]
        marker = "osD^vP"[place % 6]
        axes.errorbar(study.cost(label, "seconds"), means[place], spread, fmt=marker, label=label)
    axes.set_xlim(0, 1.1 * max(study.cost(label, "seconds") for label in labels))
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right center", frameon=False)
    return figure


def heat_map(study: StudyRuns) -> Figure:
    (down, rows), (across, columns) = study.design.grid.items()
    figure, axes = blank(study.design.question, across, down)
    grid = np.full((len(rows), len(columns)), np.nan)
    for label, mean in zip(*_summary(study)[:2], strict=True):
        point = study.ended[label][0].point
        grid[rows.index(point[down]), columns.index(point[across])] = mean
    image = axes.pcolormesh(range(len(columns)), range(len(rows)), grid, cmap="Blues")
    for row, column in np.argwhere(~np.isnan(grid)):
        colour = "white" if image.norm(grid[row, column]) > 0.6 else "black"
        axes.text(column, row, f"{grid[row, column]:.4f}", ha="center", va="center", color=colour)
    axes.set_xticks(range(len(columns)), columns)
    axes.set_yticks(range(len(rows)), rows)
    figure.colorbar(image, label=_measure(study))
    return figure


def circles(study: StudyRuns) -> Figure:
    """Of the first seed."""
    figure = Figure((max(5, 2.6 * len(study.ended)), 4.8), layout="constrained")
    figure.suptitle("Users under t-SNE, on the unit circle, and the density of their angles")
    rings, densities = figure.subplots(
        2, len(study.ended), squeeze=False, sharey="row", height_ratios=[2, 1]
    )
    turn = np.linspace(-np.pi, np.pi, 181)
    for ring, below, (model, runs) in zip(rings, densities, study.ended.items(), strict=True):
        angles = runs[0].result.arrays["angles"]
        density = vonmises.pdf(turn[:, None] - angles, _CONCENTRATION).mean(1)
        x, y, shade = np.cos(angles), np.sin(angles), np.interp(angles, turn, density)
        ring.scatter(x, y, 30, shade, cmap="Blues", vmin=0, vmax=0.3, rasterized=True)
        ring.set(title=literal(model), aspect="equal")
        ring.set_axis_off()
        below.fill_between(turn, density, alpha=0.6)
        below.axhline(1 / (2 * np.pi), color="grey", linestyle=":")
        below.set(xlabel="angle", xlim=(-np.pi, np.pi))
    densities[0].set(ylabel="density", ylim=(0, None))
    return figure


def strata(study: StudyRuns) -> Figure:
    figure = Figure((11, 4.2), layout="constrained")
    figure.suptitle(study.design.question)
    sides = study.strata.groupby("by")
    *panels, last = figure.subplots(1, len(sides) + 1, width_ratios=[*[2] * len(sides), 1])
    for axes, (by, part) in zip(panels, sides, strict=True):
        for _, own in part.groupby("model", sort=False):
            axes.plot(own.training_pairs, own.score, marker="o")
        owner = "a user" if by == "activity" else "an item"
        axes.set(xlabel=f"training pairs of {owner}", ylabel=metric_title(part.metric.iloc[0]))
        axes.tick_params("x", labelsize=8)
    for model, runs in study.ended.items():
        coverage = np.mean([entry.result.arrays["coverage"] for entry in runs])
        last.bar(literal(model), coverage, label=literal(model))
    last.set(ylabel="catalogue coverage", xticks=[])
    figure.legend(loc="outside right center", frameon=False)
    return figure
