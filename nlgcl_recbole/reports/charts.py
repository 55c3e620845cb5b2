"""The two charts of a run's report, as SVG. Matplotlib would add half a second to every run."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from typing import NamedTuple

from nlgcl_recbole.store.result import Epoch

_WIDTH, _BLUE, _MOST_STEPS = 800, "#1f77b4", 6


class Chart(NamedTuple):
    title: str
    svg: bytes


class _Axis:
    """Maps a range of values onto the pixels from `start` to `end`, with round ticks."""

    def __init__(self, values: Sequence[float], start: int, end: int, whole: bool = False) -> None:
        low, high = min(values, default=0), max(values, default=0)
        margin = 0.05 * (high - low or abs(high) or 1)
        self.low, self.high, self.start, self.end = low - margin, high + margin, start, end
        least = max((self.high - self.low) / _MOST_STEPS, whole)
        unit = 10.0 ** math.floor(math.log10(least))
        step = next(unit * n for n in (1, 2, 5, 10) if unit * n >= least)
        counts = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        places = max(0, -math.floor(math.log10(step)))
        self.ticks = {f"{n * step:.{places}f}": self.pixel(n * step) for n in counts}

    def pixel(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)


def _text(x: float, y: float, words: str, anchor: str = "middle", turn: int = 0) -> str:
    place = f"translate({x} {y}) rotate({turn})"
    return f'<text transform="{place}" dy=".35em" text-anchor="{anchor}">{escape(words)}</text>'


def _line(path: str, colour: str = "black", width: float = 1) -> str:
    return f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def _frame(across: _Axis, top: int, bottom: int, label: str) -> list[str]:
    """The left edge, and the lower one with its ticks and its label."""
    parts = [_line(f"M{across.start} {top}V{bottom}H{across.end}")]
    for tick, x in across.ticks.items():
        parts += _line(f"M{x} {bottom}v5"), _text(x, bottom + 15, tick)
    return [*parts, _text((across.start + across.end) / 2, bottom + 36, label)]


def _chart(title: str, height: int, parts: Sequence[str]) -> Chart:
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" '
        'font-family="sans-serif" font-size="13">'
        f'<g font-size="16">{_text(_WIDTH / 2, 14, title)}</g>{"".join(parts)}</svg>'
    )
    return Chart(title, svg.encode())


def _curve(by_epoch: Mapping[int, float | None], label: str, left: int) -> list[str]:
    known = {epoch: y for epoch, y in by_epoch.items() if y is not None and math.isfinite(y)}
    across = _Axis(list(by_epoch), left + 85, left + 385, whole=True)
    up = _Axis(list(known.values()), 250, 36)
    parts = _frame(across, up.end, up.start, "epoch")
    parts.append(_text(left + 14, (up.start + up.end) / 2, label, turn=-90))
    for tick, y in up.ticks.items():
        parts += _line(f"M{across.start} {y}h-5"), _text(across.start - 8, y, tick, "end")
    points = [(across.pixel(epoch), up.pixel(y)) for epoch, y in known.items()]
    if points:
        parts.append(_line("M" + "L".join(f"{x} {y}" for x, y in points), _BLUE, 2))
    return parts + [f'<circle cx="{x}" cy="{y}" r="3" fill="{_BLUE}"/>' for x, y in points]


def learning_curves(history: Sequence[Epoch], metric: str) -> Chart:
    loss = _curve({row["epoch"]: row["loss"] for row in history}, "training loss", 0)
    valid = _curve({row["epoch"]: row["valid"] for row in history}, f"valid {metric}", _WIDTH // 2)
    return _chart("Learning curves", 300, loss + valid)


def bars(title: str, measure: str, values: Mapping[str, float]) -> Chart:
    lengths = {name: value if math.isfinite(value) else 0 for name, value in values.items()}
    across, bottom = _Axis([0, *lengths.values()], 160, 720), 36 + 34 * len(values)
    parts, zero = _frame(across, 36, bottom, measure), across.pixel(0)
    for row, (name, length) in enumerate(lengths.items()):
        y, end = 53 + 34 * row, across.pixel(length)
        parts += _text(across.start - 8, y, name, "end"), _line(f"M{zero} {y}H{end}", _BLUE, 21)
        parts.append(_text(end + 5, y, f"{values[name]:.4f}", "start"))
    return _chart(title, bottom + 50, parts)
