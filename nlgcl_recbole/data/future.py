"""Splitting a log at two moments, so that a model is judged on what users did next."""

import math
from datetime import datetime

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
    """Those who take a known item from the row `start` on. Codes rise with first appearance."""
    past, window = log[:start], log[start:] if repeats else log[start:].distinct()
    is_known = (window.users <= past.users.max(initial=0)) & (
        window.items <= past.items.max(initial=0)
    )
    return len(np.unique(window.users[is_known]))


def orders_events(log: Interactions) -> bool:
    """A date of the export, of the user or of the item says nothing of when a pair came about."""
    assert log.times is not None
    for codes in (log.users, log.items):
        one_each = np.empty(codes.max() + 1, log.times.dtype)
        one_each[codes] = log.times
        if (one_each[codes] == log.times).all():
            return False
    return True


def _window_start(log: Interactions, name: str, repeats: bool) -> int:
    """The first row of the log's last window, or 0 if none will do. No moment is cut in two."""
    assert log.times is not None
    for share in _SHARES if len(log) else ():
        moment = log.times[math.ceil((1 - share) * (len(log) - 1))]
        start = int(np.searchsorted(log.times, moment))
        if _returning_users(log, start, repeats) >= _ENOUGH_USERS:
            if (taken := 1 - start / len(log)) > 1.5 * _SHARES[0]:
                reason = "whole moments and enough returning users"
                console.print(f"To hold {reason}, {name} takes {taken:.0%} of the events.")
            return start
    return 0


def _row_at(log: Interactions, moment: str, has_dates: bool) -> int:
    assert log.times is not None
    try:
        if has_dates:
            is_unix = moment.isdecimal() and len(moment) > 8
            when = (
                pd.to_datetime(int(moment), unit="s")
                if is_unix
                else pd.Timestamp(datetime.fromisoformat(moment))
            )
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
    named = settings.split_at
    test = _row_at(log, named, has_dates) if named else _window_start(log, "the test", repeats)
    valid = _window_start(log[:test], "validation", repeats)
    pasts = [within_core(log[:end], settings) for end in (valid, test, len(log))] if valid else []
    if not (pasts and len(pasts[0])):
        if not named:
            return None
        raise UserError(
            f"Before --split_at {named}, too few users return to validate on. Choose a later "
            "moment, or --split time."
        )
    if named and (judges := _returning_users(log, test, repeats)) < _ENOUGH_USERS:
        console.print(f"Only {judges} users return after --split_at {named}, so the test is rough.")
    windows = log[valid:test], log[test:]
    first, second = (part.deduplicated() if repeats else part.distinct() for part in windows)
    whole = log if len(pasts[-1]) < len(log) else None
    return Split(pasts[0].distinct(), first, second, tuple(pasts), repeats, True, whole)
