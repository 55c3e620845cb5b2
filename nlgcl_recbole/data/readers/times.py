"""The time of each row, from the column or the columns that hold it."""

import copy
import re
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nlgcl_recbole.data.readers import columns
from nlgcl_recbole.data.readers.cells import Column, matches
from nlgcl_recbole.data.readers.dates import DAY, SECOND, Times, read_times
from nlgcl_recbole.data.readers.tables import Table
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings.schema import TableSettings

# A date may be local where the time beside it is in UTC.
_WIDEST_ZONE = 14 * 3600 * SECOND
# 1970 and the years around today, as a spreadsheet counts days.
_SERIAL_1970, _SERIAL_DAYS = 25_569, (30_000, 70_000)
# A cell with a time of day in it, or with the digits of a Unix time.
_LIKE_A_TIME = re.compile(r".{0,30}\d:\d\d.{0,30}|\d{10,19}(\.\d*)?")
# A Unix time or an ISO time that is surely more than a date.
_PRECISE = re.compile(r"1\d{7}(?!00)\d\d(\d{3})*|\d{4}-\d\d-\d\d[ T]\d\d:(?![03]0)\d\d.*")
# The parts of a date and of a time of day, where each has a column; and the least that will do.
_PARTS = (("year", "month", "day"), "-", 3), (("hour", "minute", "second"), ":", 2)
# Times of day that all lie before this are as likely to be how long something took.
_DAWN = 6 * 3600 * SECOND


def time_columns(table: Table, settings: TableSettings, used: Container[int]) -> list[int]:
    """Those that `--time_col` names, or else all whose names or first cells speak of a time."""
    header, chosen = table.header, settings.time_col
    if chosen is None:
        stamps, days = columns.tiers(header, "time")
        calendar, clock = (_parts(header, names, least) for names, _, least in _PARTS)
        if stamps or days or calendar:
            first = dict(enumerate(table.first_row()))
            # No other column can outrank these, so none is read.
            if any(_PRECISE.fullmatch(first.get(index, "")) for index in stamps):
                return stamps
            found = [n for n, name in enumerate(header) if columns.may_hold_times(name)]
            found += [
                index
                for index, cell in first.items()
                if index not in used and _LIKE_A_TIME.fullmatch(cell.strip())
                if not re.search("duration|length", columns.folded(header[index]))
            ]
            return sorted({*found, *clock, *([] if days else calendar)})
    names = chosen.split(",") if chosen and not columns.named(header, chosen) else [chosen]
    each = (settings.model_copy(update={"time_col": name}) for name in names)
    return [columns.find(table.name, header, "time", one, required=True) or 0 for one in each]


def _parts(header: Sequence[str], names: Sequence[str], least: int) -> list[int]:
    places = [found[0] for found in takewhile(bool, (columns.named(header, n) for n in names))]
    return places if len(places) >= least else []


def _gathered(found: Sequence[Column]) -> list[Column]:
    """Year, month and day become one column, and so do hour, minute and second."""
    found = list(found)
    for names, between, least in _PARTS:
        parts = [found[n] for n in _parts([column.name for column in found], names, least)]
        if parts and not any(part.is_nested for part in parts):
            for part in parts:
                part.is_optional = True
            words = (part.words() for part in parts)
            texts = [
                pc.utf8_lpad(pc.replace_substring_regex(text, r"\.0$", ""), 2, "0").take(codes)
                for codes, text in words
            ]
            whole = copy.copy(parts[0])
            whole.name = " + ".join(part.name for part in parts)
            whole.indices = [part.indices[0] for part in parts]
            whole.cells = pa.chunked_array([pc.binary_join_element_wise(*texts, between)])
            found = [whole if c is parts[0] else c for c in found if c not in parts[1:]]
    return found


def row_times(found: Sequence[Column], settings: TableSettings) -> tuple[Times, list[Column]]:
    """Also the columns that were used. `found` are those of `time_columns`."""
    read = _Reader(found := _gathered(found), settings.time_format)
    used = list(found) if settings.time_col else _choose(read)
    if len(used) > 2:
        raise UserError(
            "--time_col takes a time, or DATE,TIME. Columns that are named year, month and day "
            "may stand for the date, and hour, minute and second for the time."
        )
    if len(used) == 2:
        return _joined(read.day(used[0]), read(used[1]), used[1]), used
    times = read.day(used[0]) if columns.tiers([used[0].name], "time")[1] else read(used[0])
    if times.kind == "clock" or (_is_padded(used[0]) and _clock(times, used[0]) is not None):
        raise UserError(
            f"{used[0].table.name}: {times.name} is a time of day, and has no date. Name the "
            f"columns of both, as in --time_col DATE,{times.name}; or give its --time_format."
        )
    return times, used


class _Reader:
    """It parses a column only when asked, and once."""

    def __init__(self, found: Sequence[Column], time_format: str | None) -> None:
        self.found, self.time_format = found, time_format
        self.done: dict[Column, Times] = {}

    def __call__(self, column: Column) -> Times:
        if column not in self.done:
            try:
                self.done[column] = read_times(column, self.time_format)
            except UserError as error:
                # Among several columns, the format is that of the date, not of the time of day.
                if not self.time_format or len(self.found) == 1:
                    raise
                with suppress(UserError):
                    if (times := read_times(column, None)).kind != "date" or not column.is_text:
                        return self.done.setdefault(column, times)
                raise error from None
        return self.done[column]

    def day(self, column: Column) -> Times:
        """A column that is named as a date may hold a spreadsheet's count of days."""
        times, (first, last) = self(column), _SERIAL_DAYS
        if times.kind != "number" or not ((times.values > first) & (times.values < last)).all():
            return times
        seconds = np.round((times.values - _SERIAL_1970) * 86_400.0).astype(np.int64)
        return times._replace(kind="date", values=seconds * SECOND)

    def each(self, kind: str) -> dict[Column, Times]:
        """The columns that can be read as dates, or as times of day."""
        found = {}
        for column in self.found:
            with suppress(UserError, pa.ArrowInvalid, pa.ArrowNotImplementedError):
                if self(column).kind == kind:
                    found[column] = self(column)
        return found


def _is_precise(times: Times) -> bool:
    """Whether it says more than the day. A date in a zone is the same hour of each day in UTC."""
    of_day = times.values % DAY
    return bool((of_day % (1800 * SECOND)).any() or len(np.unique(of_day)) > 2)


def _falls_on(times: Times, days: Times) -> bool:
    since = times.values - days.values
    return bool(since.min() >= -_WIDEST_ZONE and since.max() < DAY + _WIDEST_ZONE)


def _only(options: Mapping[Column, Times]) -> Column:
    """The finest of several columns that tell one time. Other differences need a choice."""
    if len(options) == 1:
        return next(iter(options))
    finest = max(options, key=lambda column: len(np.unique(options[column].values)))
    order = np.argsort(options[finest].values, kind="stable")
    if any((np.diff(times.values[order]) < 0).any() for times in options.values()):
        raise UserError(
            f"{finest.table.name}: more than one column could be the time: "
            f"{columns.listing(column.name for column in options)}. Choose one with --time_col."
        )
    return finest


def _choose(read: _Reader) -> list[Column]:
    """A precise time wins over a date, and a date is joined with its time of day."""
    found = read.found
    names = [column.name for column in found]
    named, days = ([found[n] for n in tier] for tier in columns.tiers(names, "time"))
    if columns.is_atomic(found[0].table.header) and (own := columns.named(names, "timestamp")):
        return [found[own[0]]]
    stamps = {column: read(column) for column in named if read(column).kind == "date"}
    if precise := {column: times for column, times in stamps.items() if _is_precise(times)}:
        return [_only(precise)]
    rest = [column for column in named if column not in stamps]
    if not stamps and not days:
        return [_lone_number(_only({column: read(column) for column in rest}), read)]

    day = _only(stamps or {column: read.day(column) for column in days})
    dates = read.day(day)
    if dates.kind == "date":
        if _is_precise(dates):
            return [day]
        others = read.each("date")
        if finer := {c: t for c, t in others.items() if _is_precise(t) and _falls_on(t, dates)}:
            return [_only(finer)]
    # Beside `order_date`, its time of day is `order_time`.
    twin = columns.named(names, columns.folded(day.name).replace("date", "time"))
    places = [n for tier in (twin, *columns.tiers(names, "clock")) for n in tier]
    clock = next((c for c in [*rest, *(found[n] for n in places)] if c is not day), None)
    of_day = None if clock is None else _clock(read(clock), clock)
    if clock and of_day is not None and not (clock in rest and 0 < of_day.max() < _DAWN):
        return [day, clock]
    # `10:15:00` under another name may be either.
    clock = clock or next(iter(read.each("clock")), None)
    if clock is None or read(clock).kind == "date":
        return [day]
    # A count that never runs against the dates is the finer time.
    with suppress(UserError):
        if read(clock).kind == "number" and len(np.unique(dates.values)) > 1:
            return [_only({day: dates, clock: read(clock)})]
    raise UserError(
        f"{day.table.name}: {clock.name} could be a duration or a time of day. Give --time_col "
        f"{day.name!r} for the date alone, or --time_col {f'{day.name},{clock.name}'!r} if it "
        "is the time of that day, or counts its seconds."
    )


def _lone_number(column: Column, read: _Reader) -> Column:
    """Small numbers under a bare `time` are often how long something took."""
    times = read(column)
    is_vague = times.kind == "number" and columns.folded(column.name) == "time"
    if is_vague and not _is_padded(column) and (np.diff(times.values) < 0).any():
        raise UserError(
            f"{column.table.name}: {column.name} runs from {times.values.min():g} to "
            f"{times.values.max():g}, so it could be a duration or a time of day. Give --time_col "
            f"{column.name} if it orders the rows, or name the column that does."
        )
    return column


def _is_padded(column: Column) -> bool:
    """Whether some cells are written as `0930` or `093000`."""
    if (
        not column.is_text
        or not matches(column.cells[:1].cast(pa.string()), r"^\d{4}(\d\d)?$").all()
    ):
        return False
    return bool(matches(column.cells, r"^0\d{3}(\d\d)?$").any())


def _clock(times: Times, column: Column) -> np.ndarray | None:
    """Nanoseconds since midnight, also from the digits of `HHMMSS`, `HHMM` or an hour."""
    if times.kind != "number":
        return times.values if times.kind == "clock" else None
    if times.written is None or not len(numbers := times.values.astype(np.int64)):
        return None
    if (numbers != times.values).any() or numbers.min() < 0:
        return None
    if _is_padded(column):
        places = len(column.cells[0].as_py()) // 2
    elif numbers.max() >= 100 or columns.is_a(column.name, "clock"):
        places = (len(str(numbers.max())) + 1) // 2
    else:
        return None
    digits = numbers * 100 ** max(3 - places, 0)
    hours, minutes, seconds = digits // 10_000, digits // 100 % 100, digits % 100
    if hours.max() > 24 or max(minutes.max(), seconds.max()) > 59:
        return None
    return (hours * 3600 + minutes * 60 + seconds) * SECOND


def _joined(day: Times, time: Times, column: Column) -> Times:
    of_day, name = _clock(time, column), f"{day.name} + {time.name}"
    if (
        of_day is None
        and time.kind == "number"
        and ((time.values >= 0) & (time.values <= 86_400)).all()
    ):
        of_day = (time.values * SECOND).astype(np.int64)
    if of_day is None or day.kind == "clock":
        raise UserError(f"{column.table.name}: {name} is not a date and then a time of day.")
    if day.kind == "number":
        return Times(name, "number", day.values + of_day / DAY)
    return Times(name, "date", day.values + of_day, day.written)


def span(times: Times) -> str:
    ends = np.array([times.values.min(), times.values.max()])
    if times.kind == "number":
        return f"Times run from {ends[0]:g} to {ends[1]:g}, as plain numbers"
    first, last = (str(end).replace("T", " ") for end in ends.view("M8[ns]").astype("M8[s]"))
    return f"Times run from {first} to {last}"
