"""`train --auto`: a short walk from the defaults, one setting at a time, temperature first."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from nlgcl_recbole.experiments.spaces import Range, Space, everyday_space
from nlgcl_recbole.experiments.splits import Split
from nlgcl_recbole.experiments.trial import Trial, run_here
from nlgcl_recbole.host.errors import Conflict
from nlgcl_recbole.host.settings import Settings, resolve
from nlgcl_recbole.reports.entries import shown_point
from nlgcl_recbole.training.stopping import sign_of

_MOST_TRIALS = 12
# A step is this share of a continuous range.
_STRIDE = 1 / 6


def _step(span: Range, value: Any, direction: int) -> Any:
    """The next value up or down, or `None` at the end of the range."""
    if span.kind == "loguniform":
        factor = math.exp(direction * _STRIDE * (span.numbers[1] - span.numbers[0]))
        low, high = span.values
        # A default outside the range, such as 0, enters it at the near end.
        moved = float(f"{min(max(value * factor, low), high):.3g}")
        return moved if direction * moved > direction * value else None
    beyond = [choice for choice in span.values if direction * choice > direction * value]
    return min(beyond, key=lambda choice: direction * choice, default=None)


def walk(
    space: Space, start: Mapping[str, Any], merit: Callable[[dict[str, Any]], float]
) -> dict[str, Any]:
    """The changes to `start` with the highest `merit`. Each key moves for as long as that rises."""
    chosen: dict[str, Any] = {}
    best, trials = merit(chosen), 1
    for key, span in space.items():
        for direction in (1, -1):
            while trials < _MOST_TRIALS:
                value = _step(span, chosen.get(key, start[key]), direction)
                if value is None:
                    break
                trials += 1
                if (found := merit(chosen | {key: value})) <= best:
                    break
                best, chosen = found, chosen | {key: value}
            if key in chosen:
                break
    return chosen


def search(
    settings: Settings, start: Mapping[str, Any], split: Split, say: Callable[[str], None]
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The best changes to the settings `start`, and each trial with its validation score."""
    trials, metric = [], start["valid_metric"]

    def merit(point: dict[str, Any]) -> float:
        try:
            values = resolve(start, point, {"show_progress": False}).values
        except Conflict:
            return -math.inf
        outcome = run_here(Trial("", values, is_tested=False), split)
        score = outcome.facts.get("score")
        trials.append({"settings": point, "valid": score})
        found = f"failed. {outcome.error}" if score is None else f"valid {metric} {score:.4f}"
        say(f"Trying {shown_point(point)}: {found}")
        return -math.inf if score is None else sign_of(metric) * score

    chosen = walk(everyday_space(settings), start, merit)
    say(f"The search chose {shown_point(chosen)}")
    return chosen, trials
