"""Plots, drawn without pyplot and its global state."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from matplotlib import colormaps
from matplotlib.figure import Figure

from nlgcl_recbole.store.result import Epoch

Curve = tuple[Sequence[float], Sequence[float]]
_DASHES = ("-", "--", ":")


def blank(title: str, x: str, y: str) -> tuple[Figure, Any]:
    figure = Figure((8, 4.5), layout="constrained")
    axes = figure.add_subplot(xlabel=x, ylabel=y)
    axes.set_title(title, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def literal(label: str) -> str:
    """Matplotlib takes what stands between two dollar signs for a formula."""
    return label.replace("$", r"\$")


def curves(
    title: str, x: str, y: str, lines: Mapping[str, Sequence[Curve]], scale: str = "linear"
) -> Figure:
    """A name's curves share a colour."""
    figure, axes = blank(title, x, y)
    for place, (name, runs) in enumerate(lines.items()):
        style = {"color": colormaps["tab10"](place % 10), "linestyle": _DASHES[place // 10 % 3]}
        for number, (xs, ys) in enumerate(runs):
            marker, label = "o" if len(xs) < 8 else None, None if number else literal(name)
            axes.plot(xs, ys, **style, marker=marker, linewidth=1.2, label=label)
    axes.set_xscale(scale)
    axes.grid(alpha=0.25)
    if len(lines) > 1:
        figure.legend(loc="outside right center", frameon=False)
    return figure


def validation_curve(history: Sequence[Epoch], x: Literal["epoch", "elapsed"]) -> Curve:
    scores = {row[x]: row["valid"] for row in history if row["valid"] is not None}
    return list(scores), list(scores.values())
