"""One column's cells as dates, as times of day, or as plain numbers."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nlgcl_recbole.data.readers.cells import Column, matches
from nlgcl_recbole.errors import UserError

SECOND = 10**9
DAY = 86_400 * SECOND
_TICKS = {"s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}
# Seconds since 1970 that a log may hold: 1979 to 2099. A thousand times as much is milliseconds.
_BANDS = [seconds * 1000**step for step in range(4) for seconds in (3 * 10**8, 41 * 10**8)]
# The unit of a number that lies between two of those bounds, or 0.
_BAND_TICKS = np.array([0, SECOND, 0, 10**6, 0, 10**3, 0, 1, 0])
# 1970 and the years around today, as a spreadsheet counts days.
_SERIAL_1970, _SERIAL_DAYS = 25_569, (30_000, 70_000)
_SAMPLE = 200
# The share of a column that shows what it holds, whatever the rest is.
_MOST = 0.9

_CLOCK = r"^\d?\d:\d\d[\d:.]* ?([AaPp]\.?[Mm]\.?|Z|[-+][\d:]+)?$"
_THREE_NUMBERS = r"^(\d{1,4})[-/., ]+(\d{1,2})[-/., ]+(\d{1,4})\.?(?:[T, ]+|$)"
# The forms of a date that is written as one number.
_DAYS = "%Y%m%d", "%d%m%Y", "%m%d%Y", "%y%m%d", "%d%m%y", "%m%d%y"
_COMPACT = [day + clock for day in _DAYS for clock in ("", "%H%M", "%H%M%S")] + ["%Y%m%d%H"]
_ADVICE = "Give --time_format, such as '%d/%m/%Y %H:%M'."


class Times(NamedTuple):
    """A date counts nanoseconds from 1970 in UTC, and a clock counts them from midnight."""

    column: Column
    kind: Literal["date", "clock", "number"]
    values: np.ndarray
    # The numbers as the table holds them, if it holds numbers.
    written: np.ndarray | None = None


def read_times(column: Column, time_format: str | None) -> Times:
    if not column.cells.null_count and (times := _by_arrow(column, time_format)):
        return times
    column.refuse_unreadable()
    text = column.words
    column.refuse(~matches(text, "."), "is missing, and the rows are ordered by time.")
    if time_format:
        return _from_format(column, time_format)
    if matches(text, _CLOCK).all():
        on_a_day = pc.binary_join_element_wise("1970-01-01", text, " ")
        return Times(column, "clock", _settled(column, {"": _iso(on_a_day)}) % DAY)
    if not (is_number := matches(text, r"^[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?$")).any():
        return Times(column, "date", _settled(column, _readings(text)))
    column.refuse(~is_number, "is not a number, as other times are.")
    if (rounded := matches(text, r"^\d([.,]\d{1,5})?E\+\d\d$")).all():
        column.refuse(rounded, "is rounded, as a spreadsheet shows it. Save it whole.")
    numbers = pd.to_numeric(pc.replace_substring(text, ",", ".").to_pandas()).to_numpy()
    numbers = numbers.astype(float) if numbers.dtype == object else numbers
    return _from_numbers(column, numbers[column.codes])


def _by_arrow(column: Column, time_format: str | None) -> Times | None:
    """Typed times, whole numbers and ISO times, which Arrow reads far faster than pandas."""
    cells = column.cells
    cells = cells.cast(pa.timestamp("ms")) if pa.types.is_date(cells.type) else cells
    if pa.types.is_timestamp(cells.type) or pa.types.is_duration(cells.type):
        ticks, tick = cells.cast(pa.int64()).to_numpy(), _TICKS[cells.type.unit]
        if pa.types.is_duration(cells.type):
            return Times(column, "number", ticks * (tick / SECOND))
        return Times(column, "date", _nanoseconds(ticks, tick))
    if time_format or pa.types.is_time(cells.type):
        return None
    dates = [pa.timestamp("ns"), pa.timestamp("ns", "UTC")]
    for kind in (pa.int64(), *(dates if column.is_text else [pa.float64()])):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            cells[:_SAMPLE].cast(kind)  # A cast that fails is slow, so a few cells are tried first.
            values = cells.cast(kind).to_numpy()
            if kind in dates:
                return Times(column, "date", values.view(np.int64))
            return _from_numbers(column, values) if np.isfinite(values).all() else None
    return None


def _nanoseconds(ticks: np.ndarray, tick: np.ndarray | int) -> np.ndarray:
    """A stand-in such as the year 9999 becomes the furthest time that 64 bits hold."""
    limit = 9 * 10**18 // tick
    ticks = ticks.clip(-limit, limit)
    if ticks.dtype.kind != "f":
        return ticks.astype(np.int64, copy=False) * tick
    whole = np.floor(ticks)
    return whole.astype(np.int64) * tick + ((ticks - whole) * tick).astype(np.int64)


def _from_numbers(column: Column, numbers: np.ndarray) -> Times:
    """The digits of a date, a Unix time, a spreadsheet's days, `0930`, or else plain numbers."""
    sample = numbers[:: len(numbers) // _SAMPLE + 1]
    padded = re.match(r"0\d+", first_cell := str(column.cells[0]))
    digits = len(padded[0] if padded else f"{np.median(sample):.0f}")
    forms = [form for form in _COMPACT if _width(form) == digits + digits % 2]
    if digits > 6 and len(np.unique(sample // 10**4)) < 10:
        # So few Unix times could fit a form with a short year by chance.
        forms = [form for form in forms if "%Y" in form]
    if any(dates.notna().mean() > _MOST for dates in _compact(pd.Series(sample), forms).values()):
        dates = _settled(column, _compact(column.words.to_pandas(), forms))
        return Times(column, "date", dates, numbers)
    if (ticks := _unix_ticks(numbers)) is not None:
        return Times(column, "date", _nanoseconds(numbers, ticks), numbers)
    is_dated = re.search("dat|stamp", column.name.lower())
    if is_dated and (np.digitize(numbers, _SERIAL_DAYS) == 1).all():
        seconds = np.round((numbers - _SERIAL_1970) * 86_400.0).astype(np.int64)
        return Times(column, "date", seconds * SECOND, numbers)
    # A leading zero, as in `0930` or `093000`, shows a time of day.
    is_text = column.is_text and len(first_cell) in (4, 6) and numbers.max() <= 240_000
    is_padded = is_text and matches(column.words, r"^0\d{3}(\d\d)?$").any()
    if is_padded and (clock := from_digits(numbers, len(first_cell))) is not None:
        return Times(column, "clock", clock)
    return Times(column, "number", numbers, numbers)


def from_digits(numbers: np.ndarray, width: int) -> np.ndarray | None:
    """Nanoseconds since midnight, if the numbers can be `HHMMSS`, `HHMM` or hours of that width."""
    digits = numbers.astype(np.int64) * 100 ** max((6 - width) // 2, 0)
    hours, minutes, seconds = digits // 10_000, digits // 100 % 100, digits % 100
    fits = (digits >= 0) & (hours <= 24) & (minutes < 60) & (seconds < 60)
    is_whole = numbers.dtype.kind != "f" or not (numbers % 1).any()
    return (hours * 3600 + minutes * 60 + seconds) * SECOND if is_whole and fits.all() else None


def _unix_ticks(numbers: np.ndarray) -> np.ndarray | int | None:
    """The unit of each number, which its size gives away, if most are Unix times."""
    if (bands := np.digitize([numbers.min(), numbers.max()], _BANDS))[0] == bands[1]:
        return int(_BAND_TICKS[bands[0]]) or None
    ticks = _BAND_TICKS[np.digitize(numbers, _BANDS)]
    if np.count_nonzero(ticks) <= _MOST * len(numbers):
        return None
    # Logs hold a few zeros and other strays, which stay in the usual unit.
    return np.where(ticks, ticks, int(np.quantile(ticks[ticks > 0], 0.5, method="lower")))


def _width(form: str) -> int:
    return len(datetime(2000, 1, 1).strftime(form))


def _compact(numbers: pd.Series, forms: Sequence[str]) -> dict[str, pd.Series]:
    text = numbers.astype(str).str.removesuffix(".0")
    readings = {form: _parsed(text, form) for form in forms}
    return {form: d.where(d.dt.year.between(1900, 2099)) for form, d in readings.items()}


def _parsed(text: pd.Series, form: str | None) -> pd.Series:
    """With `NaT` for a cell that does not fit."""
    # A column of numbers has lost its leading zeros. Without them, digits could be regrouped.
    is_compact = form and re.fullmatch(r"(%[YymdHMS])+", form)
    text = text.str.zfill(_width(form)) if form and is_compact else text
    with warnings.catch_warnings(action="ignore"):
        dates = pd.to_datetime(text, format=form, utc=True, errors="coerce")
    return dates.where(dates.dt.strftime(form) == text) if is_compact else dates


def _from_format(column: Column, form: str) -> Times:
    """A format that has a time of day also serves a column that holds only the date."""
    text = column.words
    if not re.search("%[zZ]|UTC|GMT", form):
        text = pc.replace_substring_regex(text, " (UTC|GMT)$", "")
    try:
        dates = _parsed(text.to_pandas(), form)
        if dates.isna().all() and (day := re.split("[ T,]*%[HI]", form)[0]) not in ("", form):
            dates = _parsed(text.to_pandas(), day)
    except (ValueError, re.error) as error:
        raise UserError(f"Bad value {form!r} for time_format: {error}") from None
    column.refuse(dates.isna().to_numpy(), f"does not fit --time_format {form!r}.")
    values = _settled(column, {form: dates})
    if re.fullmatch(r"([^%]|%[HIMSfpzZ])*", form) and "%" in form:
        return Times(column, "clock", values % DAY)
    return Times(column, "date", values)


def _iso(text: pa.Array) -> pd.Series:
    """Year, month and day; then perhaps a time, on either clock, and a zone."""
    later = matches(text, r"(?i)[ T](0?\d|1[01]):[\d:.]+\s?p\.?m")
    earlier = matches(text, r"(?i)[ T]12:[\d:.]+\s?a\.?m")
    text = pc.replace_substring_regex(text, r"(?i)\s?([ap]\.?m\b\.?|UTC|GMT)", "")
    return _parsed(text.to_pandas(), "ISO8601") + (12 * later - 12 * earlier).astype("m8[h]")


def _readings(text: pa.Array) -> dict[str, pd.Series]:
    """The dates in each order of day, month and year that their spelling allows."""
    text = pc.replace_substring_regex(text, r"[\x{a0}\x{202f}]", " ")
    numbers = re.match(_THREE_NUMBERS, text[0].as_py())
    if not numbers:
        # The month has a name, so only a year of two digits could be mistaken.
        words = text.to_pandas().where(matches(text, r"(^|[^-+\d]|\pL-)\d{4}(\D|$)|^\d{8}[T ]"))
        dates = _parsed(words, None)
        if dates.isna().any():
            dates = _parsed(words.where(matches(text, r"\pL{3}|^\d{8}[T ]")), "mixed")
        return {"": dates}
    orders = {"year first": r"\1-\2-\3 ", "day first": r"\3-\2-\1 ", "month first": r"\3-\1-\2 "}
    has_century, readings = 4 in map(len, numbers.groups()), {}
    for how, order in orders.items():
        if has_century and (how == "year first") != (len(numbers[1]) == 4):
            continue
        dates = pc.replace_substring_regex(text, _THREE_NUMBERS, order)
        if not has_century:
            dates = pc.replace_substring_regex(dates, r"^([7-9]\d-)", r"19\1")
            dates = pc.replace_substring_regex(dates, r"^(\d\d-)", r"20\1")
        is_date = matches(dates, r"^\d{4}-\d\d?-\d\d? ") & matches(text, _THREE_NUMBERS)
        readings[how] = _iso(pc.utf8_rtrim(dates, " ")).where(is_date)
    return readings


def _settled(column: Column, readings: dict[str, pd.Series]) -> np.ndarray:
    """The one reading that fits every cell."""
    dates = min(readings.values(), key=lambda dates: dates.isna().sum())
    column.refuse(dates.isna().to_numpy(), f"is no date, or none in a known form. {_ADVICE}")
    whole = {how: other for how, other in readings.items() if other.notna().all()}
    differs = np.any([(dates != other).to_numpy() for other in whole.values()], axis=0)
    column.refuse(differs, f"could be {' or '.join(whole)}. {_ADVICE}")
    return _nanoseconds(dates.astype("int64").to_numpy(), _TICKS[dates.dt.unit])[column.codes]
