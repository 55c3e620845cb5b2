"""A user's table in any format, as a header and columns on request."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from nlgcl_recbole.data.ids import as_id
from nlgcl_recbole.errors import UserError


class EmptyTable(UserError):
    """A file that has not even a header."""


class Table(ABC):
    name: str
    header: list[str]
    # What the reader passed over, for the user to see.
    notes: tuple[str, ...] = ()

    @abstractmethod
    def read(self, wanted: Sequence[int]) -> list[pa.ChunkedArray]: ...

    def first_row(self) -> list[str]:
        """A look at every column. A format whose columns are dear to read has a cheaper way."""
        return [first_cell(cells) for cells in self.read(range(len(self.header)))]

    def place(self, row: int) -> str:
        """Where a user finds this row, counted from 0 among those that `read` returned."""
        return f"{self.name}, row {row + 1}"

    def lines(self) -> "Table | None":
        """The same content as one column with no header, if it can be read so."""
        return None


class ArrowTable(Table):
    """Columns that are in memory. `numbers` says on which `unit` of the file each row stands."""

    def __init__(
        self, name: str, table: pa.Table, unit: str = "row", numbers: Sequence[int] | None = None
    ) -> None:
        self.name, self.header, self.table = name, table.column_names, table
        self.unit, self.numbers = unit, range(1, len(table) + 1) if numbers is None else numbers

    def read(self, wanted: Sequence[int]) -> list[pa.ChunkedArray]:
        return [self.table.column(index) for index in wanted]

    def place(self, row: int) -> str:
        return f"{self.name}, {self.unit} {self.numbers[row]}"


class Partition(Table):
    """A file below folders such as `day=2026-01-01`, which hold some of its columns."""

    def __init__(self, table: Table, path: Path) -> None:
        keys = dict(folder.split("=", 1) for folder in path.parent.parts if "=" in folder)
        keys = {key: value for key, value in keys.items() if key not in table.header}
        self.values = [unquote(v).replace("__HIVE_DEFAULT_PARTITION__", "") for v in keys.values()]
        self.table, self.name, self.notes = table, table.name, table.notes
        self.header = [*table.header, *keys]

    def read(self, wanted: Sequence[int]) -> list[pa.ChunkedArray]:
        width = len(self.table.header)
        own = [index for index in wanted if index < width] or [0]
        cells = dict(zip(own, self.table.read(own), strict=True))
        for index in set(wanted) - set(own):
            constant = pa.repeat(self.values[index - width], len(cells[own[0]]))
            cells[index] = pa.chunked_array([constant])
        return [cells[index] for index in wanted]

    def first_row(self) -> list[str]:
        return self.table.first_row()

    def place(self, row: int) -> str:
        return self.table.place(row)


class Stack(Table):
    """Tables with one header, read as one, so that every rule sees a whole column."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self.tables, self.header = tables, tables[0].header
        self.notes = tuple(note for table in tables for note in table.notes)
        self.name = f"{tables[0].name} and {tables[-1].name}"
        if len(tables) > 2:
            self.name = f"{len(tables):,} tables, {tables[0].name} to {tables[-1].name}"

    def read(self, wanted: Sequence[int]) -> list[pa.ChunkedArray]:
        parts = [table.read(wanted) for table in self.tables]
        self.starts = [0, *accumulate(len(part[0]) for part in parts)]
        return [_joined(column) for column in zip(*parts, strict=True)]

    def first_row(self) -> list[str]:
        return next(filter(any, (table.first_row() for table in self.tables)), [])

    def place(self, row: int) -> str:
        index = bisect_right(self.starts, row) - 1
        return self.tables[index].place(row - self.starts[index])


def first_cell(cells: pa.ChunkedArray | pa.Array) -> str:
    with suppress(IndexError, ValueError, OverflowError):
        return str(cells[0].as_py())
    return ""


def _joined(parts: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    if any(pa.types.is_nested(part.type) for part in parts):
        return nested(sum(map(len, parts)))
    if len({part.type for part in parts}) > 1:
        parts = [plain(part).cast(pa.string()) for part in parts]
    return pa.chunked_array([chunk for part in parts for chunk in part.chunks], parts[0].type)


def plain(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """In a type that Arrow's functions take, in every version."""
    is_coded = pa.types.is_dictionary(cells.type)
    kind = cells.type.value_type if is_coded else cells.type
    if isinstance(kind, pa.BaseExtensionType) or pa.types.is_string_view(kind):
        return as_text(cells.to_pylist())
    return cells.cast(kind) if is_coded else cells


def nested(rows: int) -> pa.ChunkedArray:
    """Stands for a column of lists or objects, which is refused only if it is needed."""
    return pa.chunked_array([pa.nulls(rows, pa.list_(pa.string()))])


def as_text(values: Sequence[Any]) -> pa.ChunkedArray:
    """Cells of mixed types. Text that is not valid stays so, until its column is used."""
    try:
        texts = [v if type(v) is str or v is None else _text(v) for v in values]
    except UserError:
        return nested(len(values))
    try:
        return pa.chunked_array([pa.array(texts, pa.string())])
    except UnicodeError:
        raw = [text and text.encode(errors="surrogatepass") for text in texts]
        return pa.chunked_array([pa.array(raw, pa.binary()).view(pa.string())])


def _text(value: Any) -> str | None:
    try:
        return as_id(value)
    except UserError:
        if not isinstance(value, float):
            raise
        # As a spreadsheet shows it. That is a sound time, and a column of ids refuses it.
        return f"{value:.15E}"
