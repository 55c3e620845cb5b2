"""`train --auto`: a walk of short trials from the defaults, and settings for a patient last run."""

import math
import sys
from collections.abc import Callable, Mapping
from typing import Any

from nlgcl_recbole.errors import Conflict
from nlgcl_recbole.experiments.spaces import Range, Space, everyday_space
from nlgcl_recbole.experiments.splits import Split
from nlgcl_recbole.experiments.trial import Trial, run_here
from nlgcl_recbole.reports.entries import shown_point
from nlgcl_recbole.settings.resolving import Settings, resolve
from nlgcl_recbole.training.stopping import sign_of

_MOST_TRIALS = 8
# A trial has this share of the epochs that were best for the defaults, and at least this many.
_SHARE_OF_EPOCHS, _FEWEST_EPOCHS = 0.5, 3
# A smaller share of the score is as likely to be noise as a gain.
_GAIN = 0.003
# A step is this share of a continuous range.
_STRIDE = 1 / 6

# Each has its `settings`, its `valid` score and its `epochs`.
Trials = list[dict[str, Any]]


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


def _patient(start: Mapping[str, Any]) -> dict[str, Any]:
    """Changes that buy accuracy with time, and so need no trial."""
    changes = {"stopping_step": start["stopping_step"] + 3, "min_progress": 0.0}
    if start["average_decay"]:
        changes["average_decay"] = round((1 + start["average_decay"]) / 2, 6)
    if start.get("nl_form") == "sampled":
        changes["nl_candidates"] = 2 * start["nl_candidates"]
    return {key: value for key, value in changes.items() if value != start[key]}


def _tried(
    start: Mapping[str, Any], point: dict[str, Any], epochs: int, split: Split
) -> tuple[dict[str, Any], str | None]:
    """A trial's record, and its error if it failed."""
    values = resolve(start, point, {"show_progress": False, "epochs": epochs}).values
    outcome = run_here(Trial("", values, is_tested=False), split)
    score, sign = outcome.facts.get("score"), sign_of(start["valid_metric"])
    if score is not None and not point:
        # The defaults run to their end, and are then judged at the length of the other trials.
        wanted = max(_FEWEST_EPOCHS, _SHARE_OF_EPOCHS * outcome.facts["best_epoch"])
        rows = [row for row in outcome.facts["history"] if row["valid"] is not None]
        epochs = next((row for row in rows if row["epoch"] >= wanted), rows[-1])["epoch"]
        score = sign * max(sign * row["valid"] for row in rows if row["epoch"] <= epochs)
    return {"settings": point, "valid": score, "epochs": epochs}, outcome.error


def search(
    settings: Settings,
    start: Mapping[str, Any],
    split: Split,
    say: Callable[[str], None],
    finished: Trials,
    keep: Callable[[Trials], None],
) -> tuple[dict[str, Any], Trials]:
    """The best changes to the settings `start`, and each trial with its validation score.

    `keep` gets the trials so far after each one. Given back as `finished`, they are not run again.
    """
    trials: Trials = []
    metric = start["valid_metric"]

    def merit(point: dict[str, Any]) -> float:
        if trial := next((t for t in finished if t["settings"] == point), None):
            error, ending = None, " (stored)"
            trials.append(trial)
        else:
            try:
                trial, error = _tried(
                    start, point, (trials[0] if trials else start)["epochs"], split
                )
            except Conflict:
                return -math.inf
            ending = ""
            trials.append(trial)
            keep(trials)
        if (score := trial["valid"]) is None:
            say(f"Trying {shown_point(point)}: failed. {error or 'It is not run again.'}")
            return -math.inf
        found = f"valid {metric} {score:.4f} by epoch {trial['epochs']}"
        say(f"Trying {shown_point(point)}: {found}{ending}")
        return sign_of(metric) * score

    patient = {key: value for key, value in _patient(start).items() if key not in settings.given}
    chosen = walk(everyday_space(settings), start, merit) | patient
    say(f"The search chose {shown_point(chosen)}")
    return chosen, trials
