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
_USUAL_SECONDS = 3 * 10**8, 41 * 10**8
_SAMPLE = 200
# The share of a column that shows what it holds, whatever the rest is.
_MOST = 0.9

_CLOCK = r"^\d?\d:\d\d[\d:.]* ?([AaPp]\.?[Mm]\.?|Z|[-+][\d:]+)?$"
_THREE_NUMBERS = r"^(\d{1,4})[-/., ]+(\d{1,2})[-/., ]+(\d{1,4})\.?(?:[T, ]+|$)"
# Dates that are written as one number, by their count of digits.
_DAY_FORMS = ("%Y%m%d", "%d%m%Y", "%m%d%Y")
_COMPACT = {
    8 + len(clock): [day + clock for day in _DAY_FORMS] for clock in ("", "%H%M", "%H%M%S")
} | {6: [day.replace("Y", "y") for day in _DAY_FORMS], 10: ["%Y%m%d%H"]}
# A few Unix times could fit these by chance.
_SHORT_YEARS = {
    6 + len(clock): [day + clock for day in _COMPACT[6]] for clock in ("%H%M", "%H%M%S")
}
_ADVICE = "Give --time_format, such as '%d/%m/%Y %H:%M'."


class Times(NamedTuple):
    """A date counts nanoseconds from 1970 in UTC, and a clock counts them from midnight."""

    name: str
    kind: Literal["date", "clock", "number"]
    values: np.ndarray
    # The numbers as the table holds them, if it holds numbers.
    written: np.ndarray | None = None


def read_times(column: Column, time_format: str | None) -> Times:
    cells, name = column.cells, column.name
    if not cells.null_count:
        if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
            cells = cells.cast(pa.timestamp("ms")) if pa.types.is_date(cells.type) else cells
            ticks = cells.cast(pa.int64()).to_numpy()
            return Times(name, "date", _nanoseconds(ticks, _TICKS[cells.type.unit]))
        if pa.types.is_duration(cells.type):
            ticks = cells.cast(pa.int64()).to_numpy()
            return Times(name, "number", ticks * (_TICKS[cells.type.unit] / SECOND))
        if not time_format and not pa.types.is_time(cells.type):
            # Arrow is far faster than the general way below, and most files are plain.
            if (numbers := _cast(cells, pa.int64())) is not None:
                return _from_numbers(column, numbers)
            if pa.types.is_floating(cells.type) and not pc.any(pc.is_nan(cells)).as_py():
                return _from_numbers(column, cells.cast(pa.float64()).to_numpy())
            for kind in (pa.timestamp("ns"), pa.timestamp("ns", "UTC")) if column.is_text else ():
                if (dates := _cast(cells, kind)) is not None:
                    return Times(name, "date", dates.view(np.int64))

    codes, text = column.words()
    if (bad := ~matches(text, ".")).any():
        column.refuse(codes, text, bad, "is missing, and the rows are ordered by time.")
    if time_format:
        return _from_format(column, codes, text, time_format)
    if matches(text, _CLOCK).all():
        on_a_day = pc.binary_join_element_wise("1970-01-01", text, " ")
        return Times(name, "clock", _settled(column, codes, text, {"": _iso(on_a_day)}) % DAY)
    if (is_number := matches(text, r"^[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?$")).any():
        if not is_number.all():
            column.refuse(codes, text, ~is_number, "is not a number, as other times are.")
        if (rounded := matches(text, r"^\d([.,]\d{1,5})?E\+\d\d$")).all():
            column.refuse(
                codes, text, rounded, "is rounded, as a spreadsheet shows it. Save it whole."
            )
        numbers = pd.to_numeric(pc.replace_substring(text, ",", ".").to_pandas()).to_numpy()
        return _from_numbers(
            column, numbers.astype(float if numbers.dtype == object else numbers.dtype)[codes]
        )
    return Times(name, "date", _settled(column, codes, text, _readings(text)))


def _cast(cells: pa.ChunkedArray, kind: pa.DataType) -> np.ndarray | None:
    """A cast that fails is slow, so a few cells are tried first."""
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        cells[:_SAMPLE].cast(kind)
        return cells.cast(kind).to_numpy()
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
    """Digits of a date; or else a Unix time, in the unit that each number's size gives away."""
    low, high, sample = numbers.min(), numbers.max(), numbers[:: len(numbers) // _SAMPLE + 1]
    if not np.isfinite([low, high]).all():
        return Times(column.name, "number", numbers, numbers)
    written = re.match(r"0\d+", str(column.cells[0]))
    digits = len(written[0] if written else str(int(np.median(sample))))
    forms = _COMPACT.get(digits := digits + digits % 2, [])
    if len(np.unique(sample // 10**4)) >= 10:
        forms = forms + _SHORT_YEARS.get(digits, [])
    if any(dates.notna().mean() > _MOST for dates in _compact(pd.Series(sample), forms).values()):
        codes, distinct = pd.factorize(numbers)
        dates = _settled(column, codes, pa.array(distinct), _compact(pd.Series(distinct), forms))
        return Times(column.name, "date", dates, numbers)

    first, last = _USUAL_SECONDS
    bands = {tick: (first * (SECOND // tick), last * (SECOND // tick)) for tick in _TICKS.values()}
    for tick, (start, end) in bands.items():
        if start <= low and high < end:
            return Times(column.name, "date", _nanoseconds(numbers, tick), numbers)
    within = {tick: (numbers >= start) & (numbers < end) for tick, (start, end) in bands.items()}
    # Logs hold a few zeros and other strays, which stay in the commonest unit.
    if sum(map(np.count_nonzero, within.values())) <= _MOST * len(numbers):
        return Times(column.name, "number", numbers, numbers)
    usual = max(within, key=lambda tick: np.count_nonzero(within[tick]))
    ticks = np.select(list(within.values()), list(within), usual)
    return Times(column.name, "date", _nanoseconds(numbers, ticks), numbers)


def _compact(numbers: pd.Series, forms: Sequence[str]) -> dict[str, pd.Series]:
    text = numbers.astype(str).str.removesuffix(".0")
    readings = {form: _formatted(text, form) for form in forms}
    return {
        form: dates.where(dates.dt.year.between(1900, 2099)) for form, dates in readings.items()
    }


def _formatted(text: pd.Series, form: str) -> pd.Series:
    if re.fullmatch(r"(%[YymdHMS])+", form):
        # A column of numbers has lost its leading zeros. Without them, digits could be regrouped.
        text = text.str.zfill(len(datetime(2000, 1, 1).strftime(form)))
        dates = _parsed(text, form)
        return dates.where(dates.dt.strftime(form) == text)
    return _parsed(text, form)


def _parsed(text: pd.Series, form: str | None) -> pd.Series:
    with warnings.catch_warnings(action="ignore"):
        return pd.to_datetime(text, format=form, utc=True, errors="coerce")


def _from_format(column: Column, codes: np.ndarray, text: pa.Array, form: str) -> Times:
    """A format that has a time of day also serves a column that holds only the date."""
    if not re.search("%[zZ]|UTC|GMT", form):
        text = pc.replace_substring_regex(text, " (UTC|GMT)$", "")
    try:
        dates = _formatted(text.to_pandas(), form)
        if dates.isna().all() and (day := re.split("[ T,]*%[HI]", form)[0]) not in ("", form):
            dates = _formatted(text.to_pandas(), day)
    except (ValueError, re.error) as error:
        raise UserError(f"Bad value {form!r} for time_format: {error}") from None
    if (bad := dates.isna().to_numpy()).any():
        column.refuse(codes, text, bad, f"does not fit --time_format {form!r}.")
    values = _settled(column, codes, text, {form: dates})
    if re.fullmatch(r"([^%]|%[HIMSfpzZ])*", form) and "%" in form:
        return Times(column.name, "clock", values % DAY)
    return Times(column.name, "date", values)


def _iso(text: pa.Array) -> pd.Series:
    """Year, month and day; then perhaps a time, on either clock, and a zone."""
    text = pc.replace_substring_regex(text, r" ?(UTC|GMT)([-+]\d.*)?$", r"\2")
    morning, evening = (matches(text, rf"(?i)\d\s?{half}\.?m\b") for half in "ap")
    if not (morning.any() or evening.any()):
        return _parsed(text.to_pandas(), "ISO8601")
    is_twelve = matches(text, r"[ T]12:")
    text = pc.replace_substring_regex(text, r"(?i)\s?[ap]\.?m\b\.?", "")
    hours = 12 * (evening & ~is_twelve & ~matches(text, r"[ T](1[3-9]|2\d):")) - 12 * (
        morning & is_twelve
    )
    return _parsed(text.to_pandas(), "ISO8601") + hours.astype("timedelta64[h]")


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
    orders = {"year": r"\1-\2-\3 ", "day": r"\3-\2-\1 ", "month": r"\3-\1-\2 "}
    if len(numbers[1]) == 4 or len(numbers[3]) == 4:
        orders = {k: v for k, v in orders.items() if (k == "year") == (len(numbers[1]) == 4)}
    readings = {}
    for first, order in orders.items():
        dates = pc.replace_substring_regex(text, _THREE_NUMBERS, order)
        if 4 not in map(len, numbers.groups()):
            dates = pc.replace_substring_regex(dates, r"^([7-9]\d-)", r"19\1")
            dates = pc.replace_substring_regex(dates, r"^(\d\d-)", r"20\1")
        is_date = matches(dates, r"^\d{4}-\d\d?-\d\d? ") & matches(text, _THREE_NUMBERS)
        readings[first] = _iso(pc.utf8_rtrim(dates, " ")).where(is_date)
    return readings


def _settled(
    column: Column, codes: np.ndarray, text: pa.Array, readings: dict[str, pd.Series]
) -> np.ndarray:
    """The one reading that fits every cell."""
    whole = {how: dates for how, dates in readings.items() if dates.notna().all()}
    if not whole:
        closest = min(readings.values(), key=lambda dates: dates.isna().sum())
        column.refuse(
            codes,
            text,
            closest.isna().to_numpy(),
            f"is no date, or none in a known form. {_ADVICE}",
        )
    dates, *others = whole.values()
    if (bad := np.any([(dates != other).to_numpy() for other in others], axis=0)).any():
        ways = " or ".join(how if "%" in how else f"{how} first" for how in whole)
        column.refuse(codes, text, bad, f"could be {ways}. {_ADVICE}")
    return _nanoseconds(dates.astype("int64").to_numpy(), _TICKS[dates.dt.unit])[codes]
