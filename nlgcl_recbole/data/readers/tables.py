"""A user's table in any format, as a header and columns on request."""

import sys
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

import pandas as pd
import pyarrow as pa

from nlgcl_recbole.data.ids import as_id, is_several
from nlgcl_recbole.errors import UserError

# The text of a cell that holds several values. It is refused only in a column that is used.
NESTED = "<list or object>"


class EmptyTable(UserError):
    """A file that has not even a header."""


class Table:
    """Columns of Arrow, pandas or Python values. A subclass may read them only when asked.

    `numbers` says on which `unit` of the source each row stands.
    """

    # What the reader passed over, for the user to see.
    notes: tuple[str, ...] = ()
    # Further columns, from the names of folders such as `day=2026-01-01`.
    partition: Mapping[str, str] = {}

    def __init__(
        self,
        name: str,
        header: Sequence[str],
        columns: Sequence[Any] = (),
        unit: str = "row",
        numbers: Sequence[Any] = range(1, sys.maxsize),
    ) -> None:
        self.name, self.header, self.columns = name, list(header), columns
        self.unit, self.numbers = unit, numbers

    def read(self, wanted: Sequence[int]) -> list[pa.ChunkedArray]:
        return [as_arrow(self.columns[index]) for index in wanted]

    def first_row(self) -> list[str]:
        """A cheap look at every column."""
        return [first_cell(column) for column in self.columns]

    def place(self, row: int) -> str:
        """Where a user finds this row, counted from 0 among those that `read` returned."""
        return f"{self.name}, {self.unit} {self.numbers[row]}"


class Stack(Table):
    """Tables with one header, read as one, so that every rule sees a whole column."""

    def __init__(self, tables: Sequence[Table]) -> None:
        first, last = tables[0], tables[-1]
        name = " and ".join(table.name for table in tables[:2])
        if len(tables) > 2:
            name = f"{len(tables):,} tables, {first.name} to {last.name}"
        super().__init__(name, [*first.header, *first.partition])
        self.tables, self.notes = tables, tuple(note for table in tables for note in table.notes)

    def read(self, wanted: Sequence[int]) -> list[pa.ChunkedArray]:
        parts = [_with_partition(table, wanted) for table in self.tables]
        self.starts = [0, *accumulate(len(part[0]) for part in parts)]
        return [_concatenated(column) for column in zip(*parts, strict=True)]

    def first_row(self) -> list[str]:
        return next(filter(any, (table.first_row() for table in self.tables)), [])

    def place(self, row: int) -> str:
        index = bisect_right(self.starts, row) - 1
        return self.tables[index].place(row - self.starts[index])


def _with_partition(table: Table, wanted: Sequence[int]) -> list[pa.ChunkedArray]:
    own = [index for index in wanted if index < len(table.header)] or [0]
    cells = dict(zip(own, table.read(own), strict=True))
    for index, value in enumerate(table.partition.values(), len(table.header)):
        if index in wanted:
            cells[index] = pa.chunked_array([pa.repeat(value, len(cells[own[0]]))])
    return [cells[index] for index in wanted]


def _concatenated(parts: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    if len({part.type for part in parts}) > 1:
        parts = [part.cast(pa.string()) for part in parts]
    return pa.chunked_array([chunk for part in parts for chunk in part.chunks], parts[0].type)


def first_cell(column: Any) -> str:
    # The column may be empty, and Python cannot hold every value of Arrow's.
    with suppress(IndexError, ValueError, OverflowError):
        return str((column.array if isinstance(column, pd.Series) else column)[0])
    return ""


def as_arrow(column: Any) -> pa.ChunkedArray:
    """A column of any library, in a type that Arrow's functions take in every version."""
    if isinstance(column, pd.Series | pd.Index):
        if isinstance(column.dtype, pd.CategoricalDtype):
            codes = column.array.codes
            return as_arrow(column.dtype.categories).take(pa.array(codes, mask=codes < 0))
        is_mixed = column.dtype == object or isinstance(column.dtype, pd.SparseDtype)
        column = column.tolist() if is_mixed else pa.array(column)
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        return as_text(column)
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if isinstance(kind, pa.BaseExtensionType) or pa.types.is_string_view(kind):
        return as_text(column.to_pylist())
    if pa.types.is_nested(kind):
        return pa.chunked_array([pa.repeat(NESTED, len(column))])
    return pa.table({"cells": column})["cells"].cast(pa.string() if kind == pa.null() else kind)


def as_text(values: Sequence[Any]) -> pa.ChunkedArray:
    """Cells of mixed types. Text that is not valid stays so, until its column is used."""
    texts = [v if type(v) is str or v is None else _text(v) for v in values]
    try:
        return pa.chunked_array([pa.array(texts, pa.string())])
    except UnicodeError:
        raw = [text and text.encode(errors="surrogatepass") for text in texts]
        return pa.chunked_array([pa.array(raw, pa.binary()).view(pa.string())])


def _text(value: Any) -> str | None:
    try:
        return NESTED if type(value) in (list, dict) else as_id(value)
    except UserError:
        # A float too large to be exact is a sound time, and a column of ids refuses this spelling.
        return NESTED if is_several(value) else f"{max(-1e99, min(float(value), 1e99)):.15E}"
