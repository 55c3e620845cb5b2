"""The time of each row, from the column or the columns that hold it."""

import re
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nlgcl_recbole.data.readers import columns
from nlgcl_recbole.data.readers.cells import Column
from nlgcl_recbole.data.readers.dates import DAY, SECOND, Times, from_digits, read_times
from nlgcl_recbole.data.readers.tables import Table
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings.schema import TableSettings

# A date may be local where the time beside it is in UTC.
_WIDEST_ZONE = 14 * 3600 * SECOND
# Times of day that all lie before this are as likely to be how long something took.
_DAWN = 6 * 3600 * SECOND
# A cell with a time of day in it, or with the digits of a Unix time.
_LIKE_A_TIME = re.compile(r".{0,30}\d:\d\d.{0,30}|\d{10,19}(\.\d*)?")
# A Unix time or an ISO time that is surely more than a date.
_PRECISE = re.compile(r"1\d{7}(?!00)\d\d(\d{3})*|\d{4}-\d\d-\d\d[ T]\d\d:(?![03]0)\d\d.*")
# The parts of a date and of a time of day, where each has a column; and the fewest that will do.
_PARTS = (("year", "month", "day"), "-", 3), (("hour", "minute", "second"), ":", 2)


def time_columns(table: Table, settings: TableSettings, used: Container[int]) -> list[int]:
    """Those that `--time_col` names, or else all whose names or first cells speak of a time."""
    header, chosen = table.header, settings.time_col
    stamps, days = columns.tiers(header, "time")
    calendar, clock = (_parts(header, names, fewest) for names, _, fewest in _PARTS)
    if chosen is not None or not (stamps or days or calendar):
        names = chosen.split(",") if chosen and not columns.named(header, chosen) else [chosen]
        each = (settings.model_copy(update={"time_col": name}) for name in names)
        return [columns.require(table, "time", one) for one in each]
    first = dict(enumerate(table.first_row()))
    # No other column can outrank these, so none is read.
    if any(_PRECISE.fullmatch(first.get(index, "")) for index in stamps):
        return stamps
    found = {*clock, *([] if days else calendar)}
    for index, name in enumerate(header):
        looks_so = index not in used and _LIKE_A_TIME.fullmatch(first.get(index, "").strip())
        is_named = columns.hints_at(name, "time") or columns.is_a(name, "clock")
        if is_named or (looks_so and not re.search("duration|length", columns.folded(name))):
            found.add(index)
    return sorted(found)


def has_time(table: Table, settings: TableSettings) -> bool:
    names, _, fewest = _PARTS[0]
    if settings.time_col is not None:
        return settings.time_col.lower() != "none"
    return any(columns.tiers(table.header, "time")) or bool(_parts(table.header, names, fewest))


def _parts(header: Sequence[str], names: Sequence[str], fewest: int) -> list[int]:
    places = [found[0] for found in takewhile(bool, (columns.named(header, n) for n in names))]
    return places if len(places) >= fewest else []


def _merged(parts: Sequence[Column], cells: pa.ChunkedArray) -> Column:
    name, indices = " + ".join(p.name for p in parts), [n for p in parts for n in p.indices]
    return replace(parts[0], name=name, indices=indices, cells=cells)


def _gathered(found: list[Column]) -> list[Column]:
    """Year, month and day become one column, and so do hour, minute and second."""
    for names, between, fewest in _PARTS:
        if parts := [found[n] for n in _parts([column.name for column in found], names, fewest)]:
            texts = (
                pc.utf8_lpad(pc.replace_substring_regex(p.words, r"\.0$", ""), 2, "0").take(p.codes)
                for p in parts
            )
            whole = _merged(parts, pa.chunked_array([pc.binary_join_element_wise(*texts, between)]))
            found = [whole if c is parts[0] else c for c in found if c not in parts[1:]]
    return found


def row_times(found: list[Column], settings: TableSettings) -> Times:
    """From the columns of `time_columns`. Each is parsed only if it is needed, and once."""
    if not len(found[0].cells):
        return Times(found[0], "date", np.zeros(0, np.int64))
    found = _gathered(found)
    read = cache(partial(_read if found[1:] else read_times, time_format=settings.time_format))
    times, *rest = map(read, found) if settings.time_col else _choose(found, read)
    if rest[1:]:
        raise UserError(
            "--time_col takes a time, or DATE,TIME. Columns that are named year, month and day "
            "may stand for the date, and hour, minute and second for the time."
        )
    if times.kind == "clock":
        raise UserError(
            f"{times.column.table.name}: {times.column.name} is a time of day, and has no date. "
            f"Name the columns of both, as in --time_col DATE,{times.column.name}; or give its "
            "--time_format."
        )
    return _joined(times, rest[0]) if rest else times


def _read(column: Column, time_format: str | None) -> Times:
    """Among several columns, the format is that of the date, not of the time of day."""
    try:
        return read_times(column, time_format)
    except UserError:
        with suppress(UserError):
            times = read_times(column, None) if time_format else None
            if times and not (times.kind == "date" and column.is_text):
                return times
        raise


def _choose(found: list[Column], read: Callable[[Column], Times]) -> list[Times]:
    """Among the columns with usual names, a precise time wins over a date."""
    names = [column.name for column in found]
    if columns.is_atomic(found[0].table.header) and (own := columns.named(names, "timestamp")):
        return [read(found[own[0]])]
    timed, dated = columns.tiers(names, "time")
    named = [read(found[index]) for index in timed]
    if precise := list(filter(_is_precise, named)):
        return [_finest(precise)]
    days = [times for times in named if times.kind == "date"] or [read(found[n]) for n in dated]
    if not days:
        return [_unless_duration(_finest(named))]
    return [day] if _is_precise(day := _finest(days)) else _beside_date(day, found, read)


def _beside_date(day: Times, found: list[Column], read: Callable[[Column], Times]) -> list[Times]:
    """A precise time of the same day under any name; or the date, with any time of day."""
    others = []
    for column in found:
        with suppress(UserError, pa.ArrowException):  # It may hold no times after all.
            others.append(read(column))
    if finer := [times for times in others if _is_precise(times) and _falls_on(times, day)]:
        return [_finest(finer)]
    # Beside `order_date`, its time of day is `order_time`.
    names = [column.name for column in found]
    twin = columns.named(names, columns.folded(day.column.name).replace("date", "time"))
    timed = columns.tiers(names, "time")[0]
    places = [n for tier in (timed, twin, *columns.tiers(names, "clock")) for n in tier]
    beside = (read(found[index]) for index in places if found[index] is not day.column)
    clocks = [times for times in beside if times.kind != "date"]
    of_day = _of_day(clocks[0]) if clocks else None
    is_bare_time = bool(clocks) and columns.is_a(clocks[0].column.name, "time")
    if of_day is not None and not (is_bare_time and 0 < of_day.max() < _DAWN):
        return [day, clocks[0]]
    # `10:15:00` under another name may be either.
    if doubtful := clocks + [times for times in others if times.kind == "clock"]:
        date, clock = day.column.name, doubtful[0].column.name
        raise UserError(
            f"{day.column.table.name}: {clock} could be a duration or a time of day. Give "
            f"--time_col {date!r} for the date alone; --time_col {f'{date},{clock}'!r} if it is "
            f"the time of day, or its seconds; or --time_col {clock!r} if it orders all rows."
        )
    return [day]


def _is_precise(times: Times) -> bool:
    """Whether it says more than the day. A date in a zone is the same hour of each day in UTC."""
    if times.kind != "date":
        return False
    return bool((times.values % (1800 * SECOND)).any() or len(np.unique(times.values % DAY)) > 2)


def _falls_on(times: Times, days: Times) -> bool:
    since = times.values - days.values
    return bool(since.min() >= -_WIDEST_ZONE and since.max() < DAY + _WIDEST_ZONE)


def _finest(options: Sequence[Times]) -> Times:
    """Of several columns that tell one time. Other differences need a choice."""
    if len(options) == 1:
        return options[0]
    finest = max(options, key=lambda times: len(np.unique(times.values)))
    order = np.argsort(finest.values, kind="stable")
    if any((np.diff(times.values[order]) < 0).any() for times in options):
        raise UserError(
            f"{finest.column.table.name}: more than one column could be the time: "
            f"{columns.listing(t.column.name for t in options)}. Choose one with --time_col."
        )
    return finest


def _unless_duration(times: Times) -> Times:
    """Small numbers under a bare `time` are often how long something took."""
    name, values = times.column.name, times.values
    if times.kind == "number" and columns.folded(name) == "time" and (np.diff(values) < 0).any():
        raise UserError(
            f"{times.column.table.name}: {name} runs from {values.min():g} to {values.max():g}, so "
            f"it could be a duration or a time of day. Give --time_col {name} if it orders the "
            "rows, or name the column that does."
        )
    return times


def _of_day(times: Times) -> np.ndarray | None:
    """Nanoseconds since midnight. Numbers under 100 are hours only if the name says so."""
    if times.kind != "number" or times.written is None:
        return times.values if times.kind == "clock" else None
    width = len(f"{times.values.max():.0f}")
    is_clock = width > 2 or columns.is_a(times.column.name, "clock")
    return from_digits(times.values, width) if is_clock else None


def _joined(day: Times, time: Times) -> Times:
    both, of_day = _merged([day.column, time.column], day.column.cells), _of_day(time)
    if of_day is None:
        if time.kind != "number" or time.values.min() < 0 or time.values.max() > 86_400:
            raise UserError(f"{both.table.name}: {both.name} is not a date and then a time of day.")
        of_day = (time.values * SECOND).astype(np.int64)
    if day.kind == "number":
        return Times(both, "number", day.values + of_day / DAY)
    return Times(both, "date", day.values + of_day, day.written)


def span(times: Times) -> str:
    ends = np.array([times.values.min(), times.values.max()])
    if times.kind == "number":
        return f"Times run from {ends[0]:g} to {ends[1]:g}, as plain numbers"
    first, last = (str(end).replace("T", " ") for end in ends.view("M8[ns]").astype("M8[s]"))
    return f"Times run from {first} to {last}"
