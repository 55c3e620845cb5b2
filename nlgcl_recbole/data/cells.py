"""A column's cells as ids, numbers or times."""

import warnings
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nlgcl_recbole.data.ids import as_id
from nlgcl_recbole.data.tables import EXACT_FLOATS, Table, as_text
from nlgcl_recbole.host.errors import UserError

_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n"]
_TRUTH = {"true": "1", "yes": "1", "y": "1", "t": "1", "false": "0", "no": "0", "n": "0", "f": "0"}
# What a spreadsheet makes of a long number, such as 1.23457E+18.
_ROUNDED_ID = r"^\d[.,]\d+E\+\d\d$|^\d([.,]\d+)?[eE]\+(1[1-9]|[2-9]\d)$"
_MAY_CHANGE = r"^[^\pL\pN]|[^\pL\pN]$|\.0+$|^$"
_TIME_OF_DAY = r"^\d?\d:\d\d[\d:.]* ?([AaPp][Mm]|Z|[-+][\d:]+)?$"


class Column:
    """Cells are converted once for each distinct value, which `codes` then points to."""

    def __init__(self, table: Table, index: int, cells: pa.ChunkedArray) -> None:
        self.table, self.name = table, table.header[index].strip()
        if pa.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
        if isinstance(cells.type, pa.BaseExtensionType):
            cells = as_text(cells.to_pylist())
        if pa.types.is_nested(cells.type):
            raise UserError(f"{table.name}: each cell of {self.name!r} must hold a single value.")
        self.cells = cells

    def blank(self, rows: np.ndarray) -> None:
        self.cells = pc.if_else(rows, pa.scalar(None, self.cells.type), self.cells)

    def _distinct(self) -> tuple[np.ndarray, pa.Array]:
        encoded = self.cells.dictionary_encode("encode").combine_chunks()
        return encoded.indices.to_numpy(), encoded.dictionary

    def _refuse(self, codes: np.ndarray, values: pa.Array, bad: np.ndarray, why: str) -> NoReturn:
        row = int(bad[codes].argmax())
        value = values[int(codes[row])].as_py()
        raise UserError(f"{self.table.name}, {self.table.place(row)}: {self.name} {value!r} {why}")

    def ids(self) -> pd.Categorical:
        """Text, exactly as given; an empty cell is missing."""
        codes, values = self._distinct()
        if pa.types.is_floating(values.type):
            numbers = values.to_numpy(zero_copy_only=False)
            limit = EXACT_FLOATS if values.type == pa.float64() else 2**24
            if (bad := np.abs(numbers) >= limit).any():
                self._refuse(
                    codes, values, bad, "is a float too large to be exact. Save ids as text."
                )
            text = (None if np.isnan(n) else str(n).removesuffix(".0") for n in numbers)
            values = pa.array(text, pa.string())
        values = values.cast(pa.large_string()).fill_null("")
        for pattern, why in (
            (r"[\r\n]", "spans lines. Look for a stray quote."),
            (_ROUNDED_ID, "is a long number that a spreadsheet has rounded. Save ids as text."),
        ):
            if (bad := np.asarray(pc.match_substring_regex(values, pattern))).any():
                self._refuse(codes, values, bad, why)
        present = np.asarray(pc.not_equal(pc.utf8_trim_whitespace(values), ""))
        renumbered = np.where(present, present.cumsum(dtype=np.int32) - 1, np.int32(-1))
        categories = pd.Index(values.filter(present).to_pandas())
        return pd.Categorical.from_codes(renumbered[codes], categories, validate=False)

    def numbers(self, *, strict: bool = True, advice: str = "") -> np.ndarray | None:
        """Floats, with NaN for a missing cell. Other text is refused, or else gives `None`."""
        if not (pa.types.is_string(self.cells.type) or pa.types.is_large_string(self.cells.type)):
            return self.cells.cast(pa.float64(), safe=False).to_numpy()
        codes, values = self._distinct()
        text = _cleaned(values)
        missing = text.str.lower().isin(_MISSING).to_numpy()
        # A comma before three digits could be a decimal mark or a thousands mark: it stays.
        text = text.str.lower().replace(_TRUTH).str.replace("\N{MINUS SIGN}", "-")
        text = text.str.replace(r"^([-+]?\d*),(\d{1,2}|\d{4,})$", r"\1.\2", regex=True)
        numbers = pd.to_numeric(text, errors="coerce").to_numpy(np.float64, na_value=np.nan)
        if (bad := np.isnan(numbers) & ~missing).any():
            if strict:
                self._refuse(codes, values, bad, f"is not a number.{advice}")
            if np.isnan(numbers).all():
                return None
        return numbers[codes]

    def times(self, needed: np.ndarray, time_format: str | None) -> np.ndarray:
        """Numbers as they are, and dates as nanoseconds. Rows that are `needed` must have one."""
        cells = self.cells
        if pa.types.is_temporal(cells.type) and not pa.types.is_time(cells.type):
            cells = cells.cast(pa.timestamp("us")) if pa.types.is_date(cells.type) else cells
            cells = cells.cast(pa.int64())
        if not time_format and not cells.null_count:
            try:
                return cells.cast(pa.int64()).to_numpy()
            except pa.ArrowInvalid:
                pass
        self.cells = cells.cast(pa.string())
        codes, values = self._distinct()
        used = np.bincount(codes[needed], minlength=len(values)) > 0
        text = _cleaned(values)
        if (bad := used & text.str.lower().isin(_MISSING).to_numpy()).any():
            self._refuse(codes, values, bad, "is missing, and the rows are ordered by time.")
        if (bad := used & text.str.match(_TIME_OF_DAY).to_numpy(bool)).any():
            self._refuse(
                codes, values, bad, "has no date. Name a column that has, with --time_col."
            )
        text = text.where(used, text[used].iloc[0] if used.any() else "0")

        numbers = pd.to_numeric(text, errors="coerce")
        if not time_format and numbers.notna().any():
            if numbers.isna().any():
                self._refuse(codes, values, used & numbers.isna().to_numpy(), "is not a number.")
            return numbers.to_numpy()[codes]
        readings = _readings(text, time_format)
        whole = [dates for dates in readings if dates.notna().all()]
        advice = "Give --time_format, such as '%d/%m/%Y %H:%M'."
        if not whole:
            closest = min(readings, key=lambda dates: dates.isna().sum())
            self._refuse(codes, values, used & closest.isna().to_numpy(), f"is no date. {advice}")
        if (bad := (whole[0] != whole[-1]).to_numpy()).any():
            self._refuse(codes, values, used & bad, f"could be day first or month first. {advice}")
        return whole[0].astype("int64").to_numpy()[codes]


def respelled(ids: pa.Array) -> dict[int, str | None]:
    """The places of the strings that `as_id` changes, each with its id."""
    places = np.flatnonzero(np.asarray(pc.match_substring_regex(ids, _MAY_CHANGE)))
    texts = zip(places.tolist(), ids.take(places).to_pylist(), strict=True)
    return {place: name for place, text in texts if (name := as_id(text)) != text}


def _cleaned(values: pa.Array) -> pd.Series:
    return pc.utf8_trim_whitespace(values.fill_null("")).to_pandas()


def _readings(text: pd.Series, time_format: str | None) -> list[pd.Series]:
    """The dates as month first and as day first, unless their format settles that."""
    year_first = text.iloc[0][:4].isdigit()
    if year_first and text.iloc[0][4:5] == "-":
        time_format = time_format or "ISO8601"
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return [
                pd.to_datetime(text, format=time_format, dayfirst=first, utc=True, errors="coerce")
                for first in ((False,) if time_format or year_first else (False, True))
            ]
    except ValueError as error:
        raise UserError(f"Bad value {time_format!r} for time_format: {error}") from None
