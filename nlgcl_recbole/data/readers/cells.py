"""A column's cells as ids or numbers."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nlgcl_recbole.data.ids import MISSING_WORDS, as_id
from nlgcl_recbole.data.readers.columns import shown
from nlgcl_recbole.data.readers.decoding import is_utf8
from nlgcl_recbole.data.readers.tables import NESTED, Table, as_text
from nlgcl_recbole.errors import UserError

_YES = ["true", "yes", "y", "t", "recommended", "clicked", "like", "liked", "positive", "up"]
_NO = ["false", "no", "n", "f", "dislike", "disliked", "negative", "down"]
_TRUTH = dict.fromkeys(_YES, "1") | dict.fromkeys([*_NO, *(f"not {yes}" for yes in _YES)], "0")
# Among ids that are numbers, these too stand for no one in particular.
_NO_ONE = ["anonymous", "guest", "(not set)", "(none)", "(blank)", "total", "grand total"]
# What a spreadsheet makes of a long number, such as 1.23457E+18.
_ROUNDED = r"^-?\d([.,]\d+E\+\d\d|([.,]\d+)?[eE]\+(1[1-9]|[2-9]\d))$"
# Ledgers also write a negative number as (2) or 2-.
_NEGATIVE = r"^[-(\x{2212}\x{2013}] ?[\d.,]*[1-9]|[1-9][\d.,]*-$"
_MAY_CHANGE = r"^[^\pL\pN]|[^\pL\pN]$|\.0+$|^$"


@dataclass(eq=False)
class Column:
    """Cells are converted once for each distinct value, which `codes` then points to."""

    table: Table
    name: str
    cells: pa.ChunkedArray
    # The table's columns that it is made of.
    indices: list[int]
    # The table's row of each cell, once some have been left out.
    rows: np.ndarray | None = None
    # After `ids`: those that the table writes in another way, with their first spelling.
    spellings: dict[str, str] = field(default_factory=dict)

    @property
    def is_text(self) -> bool:
        return self.cells.type in (pa.string(), pa.large_string())

    def only(self, keep: np.ndarray) -> "Column":
        if keep.all():
            return self
        rows = np.flatnonzero(keep) if self.rows is None else self.rows[keep]
        return replace(self, cells=self.cells.filter(pa.array(keep)), rows=rows)

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, pa.Array, np.ndarray]:
        """The codes, the values, and which of those held bytes that are not valid."""
        encoded = self.cells.dictionary_encode("encode").combine_chunks()
        codes, values = encoded.indices.to_numpy(), encoded.dictionary
        try:
            values.validate(full=True)
        except pa.ArrowInvalid:
            raw = values.cast(pa.large_binary()).fill_null(b"").to_pylist()
            text = pa.array([value.decode(errors="replace") for value in raw])
            return codes, text, np.array([not is_utf8(value) for value in raw])
        return codes, values, np.zeros(len(values), bool)

    @property
    def codes(self) -> np.ndarray:
        return self._distinct[0]

    @cached_property
    def words(self) -> pa.Array:
        """The distinct values as trimmed text, in which a missing one is empty."""
        text = pc.utf8_trim_whitespace(self._distinct[1].cast(pa.string()).fill_null(""))
        return pc.if_else(_is_missing(text), "", text)

    def refuse(self, bad: np.ndarray, why: str) -> None:
        """Stop at the first row that holds one of the `bad` distinct values, if there is one."""
        if bad.any():
            cell = int(bad[self.codes].argmax())
            place = self.table.place(cell if self.rows is None else int(self.rows[cell]))
            value = self._distinct[1][int(self.codes[cell])].as_py()
            raise UserError(f"{place}: {self.name} {shown('' if value is None else value)} {why}")

    def refuse_unreadable(self) -> None:
        """Such cells do harm only in a column that is used."""
        _, values, is_invalid = self._distinct
        advice = "Give the file's --encoding, such as cp1252; without one, it is UTF-8."
        self.refuse(is_invalid, f"holds bytes that are not valid text. {advice}")
        if self.is_text:
            is_nested = np.asarray(pc.equal(values, NESTED).fill_null(False))
            self.refuse(is_nested, "must be a single value.")

    def ids(self, missing_ids: str | None = "keep") -> pd.Categorical:
        """As `as_id` gives them. `missing_ids` says what `NA` is among numbers; `None` asks."""
        self.refuse_unreadable()
        ids = self._distinct[1]
        if pa.types.is_floating(ids.type):
            # A narrower float keeps its type, which says up to what size it is exact.
            floats = ids.to_numpy(zero_copy_only=False)
            ids = as_text(floats.tolist() if floats.dtype == float else floats).combine_chunks()
        ids = ids.cast(pa.large_string()).fill_null("")
        if changed := respelled(ids):
            ids = self._respell(ids, changed)
        self.refuse(matches(ids, r"[\r\n]"), "spans lines. Look for a stray quote.")
        why = "is a long number that a spreadsheet or a float has rounded. Save ids as text."
        self.refuse(matches(ids, _ROUNDED), why)

        absent = np.asarray(pc.equal(ids, ""))
        if missing_ids != "keep" and (marks := _is_missing(ids, *_NO_ONE) & ~absent).any():
            numbers = matches(ids, r"^-?\d+(\.\d+)?$")
            if numbers.any() and (numbers | marks | absent).all():
                why = (
                    "stands among ids that are numbers. Give --missing_ids drop to leave such "
                    "rows out, or --missing_ids keep if it is an id."
                )
                self.refuse(marks & (missing_ids is None), why)
                absent = absent | marks
        codes = self.codes
        if changed or absent.any():
            merged = pc.if_else(absent, pa.scalar(None, ids.type), ids).dictionary_encode()
            codes, ids = merged.indices.fill_null(-1).to_numpy()[codes], merged.dictionary
        return pd.Categorical.from_codes(codes, pd.Index(ids.to_pandas()), validate=False)

    def _respell(self, written: pa.Array, changed: dict[int, str | None]) -> pa.Array:
        places, names = np.zeros(len(written), bool), [name or "" for name in changed.values()]
        places[list(changed)] = True
        ids = pc.replace_with_mask(written, pa.array(places), pa.array(names, written.type))
        spellings = written.take(list(changed)).to_pylist()
        self.spellings = dict(zip(names[::-1], spellings[::-1], strict=True))
        # Beside a code such as `250.1`, `250.0` is no float, and may not be `250`.
        if matches(ids, r"^\d+\.\d*[1-9]\d*$").any():
            ways = pc.utf8_trim_whitespace(written).to_pandas().groupby(ids.to_pandas())
            why = "is also written with other decimals. Spell it one way, or add a letter."
            self.refuse(ways.transform("nunique").to_numpy() > 1, why)
        return ids

    @cached_property
    def loose_numbers(self) -> np.ndarray:
        """Floats, with NaN for a cell that is missing or holds no number. Yes is 1, and no is 0."""
        if not (self.is_text or pa.types.is_temporal(self.cells.type)):
            return self.cells.cast(pa.float64(), safe=False).to_numpy()
        text = self.words.to_pandas().str.lower().replace(_TRUTH).str.replace("\N{MINUS SIGN}", "-")
        # A comma before three digits could be a decimal mark or a thousands mark: it stays.
        text = text.str.replace(r"^([-+]?\d*),(\d{1,2}|\d{4,})$", r"\1.\2", regex=True)
        numbers = pd.to_numeric(text, errors="coerce").to_numpy(np.float64, na_value=np.nan)
        return numbers[self.codes]

    def holds_text(self) -> np.ndarray:
        """For each row, whether its cell is neither a number nor missing."""
        unknown = np.isnan(self.loose_numbers)
        return unknown & matches(self.words, ".")[self.codes] if unknown.any() else unknown

    def numbers(self, advice: str = "") -> np.ndarray:
        """Floats, with NaN for a missing cell. Other text is refused."""
        if (bad := self.holds_text()).any():
            self.refuse_unreadable()
            self.refuse(np.bincount(self.codes, bad) > 0, f"is not a number.{advice}")
        return self.loose_numbers

    def is_negative(self) -> np.ndarray:
        """By the sign alone, so that neither units nor thousands marks matter."""
        if pa.types.is_floating(self.cells.type):
            return np.asarray(self.cells.to_numpy() < 0)
        return matches(self.words, _NEGATIVE)[self.codes]


def read_columns(table: Table, indices: Iterable[int]) -> dict[int, Column]:
    wanted = list(dict.fromkeys(indices))
    found = zip(wanted, table.read(wanted), strict=True)
    return {n: Column(table, table.header[n].strip(), cells, [n]) for n, cells in found}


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
