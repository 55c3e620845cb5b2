"""A column's cells as ids or numbers."""

from collections.abc import Mapping
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nlgcl_recbole.data.ids import MISSING_WORDS, as_id
from nlgcl_recbole.data.readers.columns import shown
from nlgcl_recbole.data.readers.decoding import is_utf8
from nlgcl_recbole.data.readers.tables import Table, plain
from nlgcl_recbole.errors import UserError

_YES = ["true", "yes", "y", "t", "recommended", "clicked", "like", "liked", "positive", "up"]
_NO = ["false", "no", "n", "f", "dislike", "disliked", "negative", "down"]
_TRUTH = dict.fromkeys(_YES, "1") | dict.fromkeys([*_NO, *(f"not {yes}" for yes in _YES)], "0")
# Among ids that are numbers, these too stand for no one in particular.
_NO_ONE = ["anonymous", "guest", "(not set)", "(none)", "(blank)", "total", "grand total"]
# What a spreadsheet makes of a long number, such as 1.23457E+18.
_ROUNDED_ID = r"^\d[.,]\d+E\+\d\d$|^\d([.,]\d+)?[eE]\+(1[1-9]|[2-9]\d)$"
# Ledgers also write a negative number as (2) or 2-.
_NEGATIVE = r"^[-(\x{2212}\x{2013}] ?[\d.,]*[1-9]|[1-9][\d.,]*-$"
_MAY_CHANGE = r"^[^\pL\pN]|[^\pL\pN]$|\.0+$|^$"


class Column:
    """Cells are converted once for each distinct value, which `codes` then points to."""

    def __init__(self, table: Table, index: int, cells: pa.ChunkedArray) -> None:
        self.table, self.name = table, table.header[index].strip()
        self.cells, self.indices = plain(cells), [index]
        self.is_nested = pa.types.is_nested(self.cells.type)
        # It is read only to see whether it matters, so bytes that are not valid do no harm.
        self.is_optional = False
        # The table's row of each cell, once some have been left out.
        self.rows: np.ndarray | None = None
        # The ids that the table writes in another way, with their first spelling.
        self.spellings: dict[str, str] = {}

    @property
    def is_text(self) -> bool:
        return self.cells.type in (pa.string(), pa.large_string())

    def blank(self, rows: np.ndarray) -> None:
        self.cells = pc.if_else(rows, pa.scalar(None, self.cells.type), self.cells)

    def keep_only(self, rows: np.ndarray) -> None:
        if self.rows is None and not rows.all():
            self.rows, self.cells = np.flatnonzero(rows), self.cells.filter(pa.array(rows))

    def distinct(self) -> tuple[np.ndarray, pa.Array]:
        if self.is_nested:
            raise UserError(
                f"{self.table.name}: each cell of {self.name!r} must be a single value."
            )
        cells = self.cells.cast(pa.string()) if pa.types.is_null(self.cells.type) else self.cells
        if not len(cells):
            return np.zeros(0, np.int32), pa.array([], cells.type)
        encoded = cells.dictionary_encode("encode").combine_chunks()
        codes, values = encoded.indices.to_numpy(), encoded.dictionary
        try:
            values.validate(full=True)
        except pa.ArrowInvalid:
            raw = values.cast(pa.large_binary()).fill_null(b"").to_pylist()
            bad = np.array([not is_utf8(value) for value in raw])
            text = pa.array([value.decode(errors="replace") for value in raw])
            if self.is_optional:
                return codes, text
            advice = "Give the file's --encoding, such as cp1252; without one, it is UTF-8."
            self.refuse(codes, text, bad, f"holds bytes that are not valid text. {advice}")
        return codes, values

    def words(self) -> tuple[np.ndarray, pa.Array]:
        """Like `distinct`, as trimmed text in which a missing cell is empty."""
        codes, values = self.distinct()
        text = pc.utf8_trim_whitespace(values.cast(pa.string()).fill_null(""))
        return codes, pc.if_else(_is_missing(text), "", text)

    def refuse(self, codes: np.ndarray, values: pa.Array, bad: np.ndarray, why: str) -> NoReturn:
        cell = int(bad[codes].argmax())
        place = self.table.place(cell if self.rows is None else int(self.rows[cell]))
        raise UserError(f"{place}: {self.name} {shown(values[int(codes[cell])].as_py())} {why}")

    def ids(self, missing_ids: str | None = "keep") -> pd.Categorical:
        """As `as_id` gives them. `missing_ids` says what `NA` is among numbers; `None` asks."""
        codes, values = self.distinct()
        if pa.types.is_floating(values.type):
            values = self._float_ids(codes, values)
        values = written = values.cast(pa.large_string()).fill_null("")
        if changed := respelled(values):
            places = np.zeros(len(values), bool)
            places[list(changed)] = True
            names = pa.array([name or "" for name in changed.values()], values.type)
            values = pc.replace_with_mask(values, pa.array(places), names)
            spelt = list(
                zip(names.to_pylist(), written.take(list(changed)).to_pylist(), strict=True)
            )
            self.spellings = dict(reversed(spelt))
        for pattern, why in (
            (r"[\r\n]", "spans lines. Look for a stray quote."),
            (_ROUNDED_ID, "is a long number that a spreadsheet has rounded. Save ids as text."),
        ):
            if (bad := matches(values, pattern)).any():
                self.refuse(codes, values, bad, why)

        absent = np.asarray(pc.equal(values, ""))
        if missing_ids != "keep" and (marks := _is_missing(values, *_NO_ONE) & ~absent).any():
            numbers = matches(values, r"^-?\d+(\.\d+)?$")
            if numbers.any() and (numbers | marks | absent).all():
                if missing_ids is None:
                    why = (
                        "stands among ids that are numbers. Give --missing_ids drop to leave such "
                        "rows out, or --missing_ids keep if it is an id."
                    )
                    self.refuse(codes, values, marks, why)
                absent = absent | marks
        if not changed and not absent.any():
            return pd.Categorical.from_codes(codes, pd.Index(values.to_pandas()), validate=False)
        self._refuse_merged_decimals(codes, written, values)
        merged = pc.if_else(absent, pa.scalar(None, values.type), values).dictionary_encode()
        renumbered, names = merged.indices.fill_null(-1).to_numpy(), merged.dictionary.to_pandas()
        return pd.Categorical.from_codes(renumbered[codes], pd.Index(names), validate=False)

    def _float_ids(self, codes: np.ndarray, values: pa.Array) -> pa.Array:
        names = []
        for place, number in enumerate(values.to_numpy(zero_copy_only=False)):
            try:
                names.append(as_id(number))
            except UserError:
                why = "is a float too large to be exact. Save ids as text."
                self.refuse(codes, values, np.arange(len(values)) == place, why)
        return pa.array(names, pa.string())

    def _refuse_merged_decimals(self, codes: np.ndarray, written: pa.Array, ids: pa.Array) -> None:
        """Beside a code such as `250.1`, `250.0` is no float, and may not be `250`."""
        if matches(ids, r"^\d+\.\d*[1-9]\d*$").any():
            spellings = pd.Series(pc.utf8_trim_whitespace(written).to_pandas())
            bad = (spellings.groupby(ids.to_pandas()).transform("nunique") > 1).to_numpy()
            if bad.any():
                why = "is also written with other decimals. Spell it one way, or add a letter."
                self.refuse(codes, written, bad, why)

    def numbers(self, *, strict: bool = True, advice: str = "") -> np.ndarray | None:
        """Floats, with NaN for a missing cell. Other text is refused, or else gives `None`."""
        if not (self.is_text or self.is_nested or pa.types.is_temporal(self.cells.type)):
            return self.cells.cast(pa.float64(), safe=False).to_numpy()
        codes, values = self.words()
        text = values.to_pandas().str.lower().replace(_TRUTH).str.replace("\N{MINUS SIGN}", "-")
        # A comma before three digits could be a decimal mark or a thousands mark: it stays.
        text = text.str.replace(r"^([-+]?\d*),(\d{1,2}|\d{4,})$", r"\1.\2", regex=True)
        numbers = pd.to_numeric(text, errors="coerce").to_numpy(np.float64, na_value=np.nan)
        if (bad := np.isnan(numbers) & matches(values, ".")).any():
            if strict:
                self.refuse(codes, values, bad, f"is not a number.{advice}")
            if np.isnan(numbers).all():
                return None
        return numbers[codes]

    def is_negative(self) -> np.ndarray:
        """By the sign alone, so that neither units nor thousands marks matter."""
        if pa.types.is_floating(self.cells.type):
            return np.asarray(self.cells.to_numpy() < 0)
        codes, values = self.words()
        return matches(values, _NEGATIVE)[codes]


def read_columns(table: Table, indices: Mapping[str, int]) -> dict[str, Column]:
    cells = table.read(list(indices.values()))
    return {key: Column(table, i, c) for (key, i), c in zip(indices.items(), cells, strict=True)}


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(text, pattern), bool)


def _is_missing(text: pa.Array, *more: str) -> np.ndarray:
    words = pa.array([*MISSING_WORDS, *more], text.type)
    return np.asarray(pc.is_in(pc.ascii_lower(text), words), bool)


def respelled(ids: pa.Array) -> dict[int, str | None]:
    """The places of the strings that `as_id` changes, each with its id."""
    places = np.flatnonzero(matches(ids, _MAY_CHANGE))
    texts = zip(places.tolist(), ids.take(places).to_pylist(), strict=True)
    return {place: name for place, text in texts if (name := as_id(text)) != text}
