"""Splitting a log at two moments, so that a model is judged on what users did next."""

import numpy as np
import pandas as pd

from nlgcl_recbole.console import console
from nlgcl_recbole.data.dataset import within_core
from nlgcl_recbole.data.interactions import Interactions
from nlgcl_recbole.data.split import Split
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings.schema import DataSettings

# A window is the first of these shares of the events that has enough returning users.
_SHARES, _ENOUGH_USERS = (0.05, 0.1, 0.2), 100


def _returning_users(log: Interactions, start: int, repeats: bool) -> int:
    """From the row `start` on. Users are numbered as they appear, so earlier ones come first."""
    window = log[start:] if repeats else log[start:].distinct()
    return int((np.unique(window.users) <= log.users[:start].max(initial=0)).sum())


def _window_start(log: Interactions, name: str, repeats: bool) -> int | None:
    """The first row of the log's last window. No moment is cut in two."""
    assert log.times is not None
    for share in _SHARES if len(log) else ():
        start = int(
            np.searchsorted(log.times, log.times[int(np.ceil((1 - share) * (len(log) - 1)))])
        )
        if _returning_users(log, start, repeats) >= _ENOUGH_USERS:
            if share > _SHARES[0]:
                console.print(
                    f"To hold enough returning users, {name} takes {share:.0%} of the events."
                )
            return start
    return None


def _row_at(log: Interactions, moment: str, has_dates: bool) -> int:
    assert log.times is not None
    try:
        if has_dates:
            is_unix = moment.isdecimal() and len(moment) > 8
            when = pd.to_datetime(int(moment), unit="s") if is_unix else pd.Timestamp(moment)
        start = int(
            np.searchsorted(log.times, when.as_unit("ns").value if has_dates else float(moment))
        )
    except (ValueError, OverflowError):
        example = "2026-03-01 or '2026-03-01 12:00'" if has_dates else "a number, as the times are"
        raise UserError(f"Cannot read --split_at {moment!r}: write {example}.") from None
    if not 0 < start < len(log):
        raise UserError(f"No event lies {'after' if start else 'before'} --split_at {moment}.")
    return start


def split_future(events: Interactions, settings: DataSettings, has_dates: bool) -> Split | None:
    """`None` where too few users return to judge by. A k-core sees only the past of each cut."""
    assert events.times is not None
    log, repeats = events[np.argsort(events.times, kind="stable")].renumbered(), settings.repeats
    if settings.split_at:
        test = _row_at(log, settings.split_at, has_dates)
        valid = _window_start(log[:test], "validation", repeats)
        if valid is None:
            raise UserError(
                f"Before --split_at {settings.split_at}, fewer than {_ENOUGH_USERS} users return "
                "to validate on. Choose a later moment, or --split time."
            )
    elif not (test := _window_start(log, "the test", repeats) or 0) or not (
        valid := _window_start(log[:test], "validation", repeats)
    ):
        return None
    pasts = [within_core(log[:end], settings) for end in (valid, test, len(log))]
    windows = log[valid:test], log[test:]
    first, second = (part.deduplicated() if repeats else part.distinct() for part in windows)
    if not len(pasts[0]):
        return None
    return Split(pasts[0].distinct(), first, second, tuple(pasts), repeats, is_future=True)
