"""`train --auto`: a walk of short trials from the defaults, and settings for a patient last run."""

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypedDict

from nlgcl_recbole.data.split import Split
from nlgcl_recbole.errors import Conflict
from nlgcl_recbole.group import Group
from nlgcl_recbole.ops.graph import Graph
from nlgcl_recbole.pipeline.fit import attempt
from nlgcl_recbole.pipeline.sharing import require_shareable, together
from nlgcl_recbole.pipeline.spaces import Point, Range, Space, everyday_space
from nlgcl_recbole.reports.entries import shown_point
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.settings.schema import sign_of
from nlgcl_recbole.store.result import Failure

_MOST_TRIALS = 8
# A trial has this share of the epochs that were best for the defaults, and at least this many.
_SHARE_OF_EPOCHS, _FEWEST_EPOCHS = 0.5, 3
# A smaller share of the score is as likely to be noise as a gain.
_GAIN = 0.003
# A step is this share of a continuous range.
_STRIDE = 1 / 6


class Tried(TypedDict):
    settings: Point
    # `None` where it failed.
    valid: float | None
    epochs: int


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


def walk(space: Space, start: Point, merit: Callable[[Point], float]) -> Point:
    """The changes to `start` with the highest `merit`. Each key moves for as long as that rises."""
    chosen: dict[str, Any] = {}
    best, trials = max(merit(chosen), -sys.float_info.max), 1
    for key, span in space.items():
        for direction in (1, -1):
            while trials < _MOST_TRIALS:
                value = _step(span, chosen.get(key, start[key]), direction)
                if value is None:
                    break
                trials += 1
                if (found := merit(chosen | {key: value})) <= best + _GAIN * abs(best):
                    break
                best, chosen = found, chosen | {key: value}
            if key in chosen:
                break
    return chosen


def _patient(config: RunConfig) -> Point:
    """Changes that buy accuracy with time, and so need no trial."""
    start, settings = config.recorded(), config.training
    changes = {"stopping_step": settings.stopping_step + 3, "min_progress": 0.0}
    if settings.average_decay:
        changes["average_decay"] = round((1 + settings.average_decay) / 2, 6)
    changes |= config.model.patient()
    return {k: v for k, v in changes.items() if v != start[k] and k not in config.given}


def search(
    config: RunConfig,
    split: Split,
    group: Group,
    say: Callable[[str], None],
    finished: Sequence[Tried],
    keep: Callable[[list[Tried]], None],
) -> tuple[Point, list[Tried]]:
    """The best changes to the settings, and each trial with its validation score.

    `keep` gets the trials so far after each one. Given back as `finished`, they are not run again.
    """
    trials: list[Tried] = []
    metric, train = config.training.valid_metric, split.learnt_from
    # Every process must take the same steps, so none may keep a start that the others make anew.
    graph = Graph(train.matrix, train.pair_weights) if group.size == 1 else None
    sign = sign_of(metric)

    def tried(point: Point) -> tuple[Tried, str]:
        epochs = trials[0]["epochs"] if trials else config.training.epochs
        brief = config.changed(**point, show_progress=False, epochs=epochs)
        require_shareable(group, brief)
        result = together(group, partial(attempt, tests=False, graph=graph), brief, split)
        if isinstance(result, Failure):
            return Tried(settings=point, valid=None, epochs=epochs), result.error
        scores = {row["epoch"]: row["valid"] for row in result.history if row["valid"] is not None}
        if not point:
            # The defaults run to their end, and are then judged at the length of the other trials.
            wanted = max(_FEWEST_EPOCHS, _SHARE_OF_EPOCHS * result.best_epoch)
            epochs = min((epoch for epoch in scores if epoch >= wanted), default=max(scores))
        best = sign * max(sign * score for epoch, score in scores.items() if epoch <= epochs)
        return Tried(settings=point, valid=best, epochs=epochs), ""

    def merit(point: Point) -> float:
        stored = next((trial for trial in finished if trial["settings"] == point), None)
        try:
            trial, error = (stored, "It is not run again.") if stored else tried(point)
        except Conflict:
            return -math.inf
        trials.append(trial)
        if not stored:
            keep(trials)
        if (score := trial["valid"]) is None:
            say(f"Trying {shown_point(point)}: failed. {error}")
            return -math.inf
        found = f"valid {metric} {score:.4f} by epoch {trial['epochs']}"
        say(f"Trying {shown_point(point)}: {found}{' (stored)' if stored else ''}")
        return sign * score

    chosen = {**walk(everyday_space(config), config.recorded(), merit), **_patient(config)}
    say(f"The search chose {shown_point(chosen)}")
    return chosen, trials
