"""When to save a run's progress, and when it may be taken up again."""

import time
from collections.abc import Callable
from typing import Any

from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings.resolving import Settings, keys_of, recorded
from nlgcl_recbole.settings.schema import DataSettings, RunSettings

# These say where and how the data is stored, or what is shown.
# The data itself is compared by content.
FREE_TO_CHANGE = {"show_progress", "dataset", "data_path", "download_url", "encoding"}
FREE_TO_CHANGE |= {"columns", "sheet", "quantity_col", "missing_ids"}
# These are part of a trial's key. A run may need one that it was begun without, to read its table.
_COLUMN_KEYS = {"user_col", "label_col", "time_col", "time_format"}
_WORK_A_SAVE = 30


class CheckpointClock:
    """Saves after the first epoch, and then as often as keeps saving to 3% of the time."""

    def __init__(self) -> None:
        self.due = 0.0

    def run_if_due(self, save: Callable[[], None]) -> None:
        if (start := time.perf_counter()) >= self.due:
            save()
            end = time.perf_counter()
            self.due = end + _WORK_A_SAVE * (end - start)


def as_begun(plan: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """The training settings of a run, where none is given now: defaults change between releases."""
    begun, model = recorded(plan["config"]), settings.values["model"]
    if begun["model"] != model:
        return {}
    keys = keys_of(model) - {*DataSettings.model_fields, *RunSettings.model_fields}
    return {key: begun[key] for key in keys if key not in settings.given} | {
        "threads": settings.values["threads"] or begun["threads"]
    }


def is_read_the_old_way(plan: dict[str, Any]) -> bool:
    """Release 0.2 kept returns and `NA`, and guessed code pages."""
    return plan.get("read_the_old_way", "missing_ids" not in plan["config"])


def reading_as_begun(plan: dict[str, Any]) -> dict[str, Any]:
    if not is_read_the_old_way(plan):
        return {}
    return {"encoding": plan["config"]["encoding"], "quantity_col": "none", "missing_ids": "keep"}


def refuse_changes(before: dict[str, Any], now: dict[str, Any]) -> None:
    old, new = (
        plan["config"] | {flag: plan.get(flag, False) for flag in ("refit", "with_valid")}
        for plan in (before, now)
    )
    changes = [
        f"{key} was {old.get(key)!r} and is now {new.get(key)!r}"
        for key in old | new
        if key not in FREE_TO_CHANGE | _COLUMN_KEYS and old.get(key) != new.get(key)
    ]
    if before["data"] != now["data"]:
        changes.insert(0, f"the data has changed ({now['path'] or 'its pairs or their split'})")
    if changes:
        raise UserError(f"Cannot resume: {'; '.join(changes)}. To start again, use --overwrite.")
