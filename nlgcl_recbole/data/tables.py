"""A user's table in any format, as a header and columns on request."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import pandas as pd
import pyarrow as pa

from nlgcl_recbole.data import columns
from nlgcl_recbole.data.decoding import read_utf8, text_lines
from nlgcl_recbole.data.text import TOP_ROWS, TextTable
from nlgcl_recbole.host import memory
from nlgcl_recbole.host.errors import UserError
from nlgcl_recbole.host.schema import TableSettings

TableSource: TypeAlias = Path | pd.DataFrame
# Beyond this, a float cannot tell neighbouring whole numbers apart. Excel keeps 15 digits.
EXACT_FLOATS = 10**15


class Table(Protocol):
    name: str
    header: list[str]
    encoding: str

    def read(self, wanted: Sequence[int]) -> list[pa.ChunkedArray]: ...

    def place(self, row: int) -> str:
        """Where a user finds this row, counted from 0 among those that `read` returned."""


def as_text(values: Sequence[Any]) -> pa.ChunkedArray:
    """Cells of mixed types. A spreadsheet holds the id 7 as the float 7.0."""

    def text(value: Any) -> str | None:
        if isinstance(value, float) and abs(value) >= EXACT_FLOATS:
            return f"{value:.15E}"
        if isinstance(value, float) and value.is_integer():
            return str(int(value))
        return None if pd.isna(value) is True else str(value)

    return pa.chunked_array(
        [pa.array([v if type(v) is str else text(v) for v in values], pa.string())]
    )


class _FrameTable:
    name, encoding = "The DataFrame", ""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame, self.header = frame, [str(name) for name in frame.columns]

    def read(self, wanted: Sequence[int]) -> list[pa.ChunkedArray]:
        return [self._column(self.frame.iloc[:, index]) for index in wanted]

    @staticmethod
    def _column(series: pd.Series) -> pa.ChunkedArray:
        if series.dtype == object:
            return as_text(series.tolist())
        return pa.table({"cells": series})["cells"]

    def place(self, row: int) -> str:
        return f"row {self.frame.index[row]}"


class _ParquetTable:
    encoding = ""

    def __init__(self, path: Path) -> None:
        import pyarrow.parquet

        self.name = str(path)
        self.file = pyarrow.parquet.ParquetFile(path)
        self.header = self.file.schema_arrow.names

    def read(self, wanted: Sequence[int]) -> list[pa.ChunkedArray]:
        cells = self.file.metadata.num_rows * len(wanted)
        memory.require(32 * cells, f"Reading {self.name}", "Use fewer rows.")
        table = self.file.read(list({self.header[index] for index in wanted}))
        return [table[self.header[index]] for index in wanted]

    def place(self, row: int) -> str:
        return f"row {row + 1}"


class _JsonLinesTable:
    """Numbers are kept as they are written, so long ids stay whole."""

    def __init__(self, path: Path, settings: TableSettings) -> None:
        self.name = str(path)
        self.data, self.encoding = read_utf8(path, settings)
        self.header = list(dict.fromkeys(key for _, record in self._records() for key in record))
        if not self.header:
            raise UserError(f"{path} is empty.")

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        decode = json.JSONDecoder(parse_int=str, parse_float=str).decode
        for number, line in enumerate(text_lines(self.data), 1):
            if line.isspace():
                continue
            try:
                record = decode(line)
            except json.JSONDecodeError as error:
                record = error.msg
            if not isinstance(record, dict):
                raise UserError(
                    f"{self.name}, line {number}: JSON Lines holds one whole object on each "
                    f"line, and this is {line.strip()[:60]!r}."
                )
            yield number, record

    def read(self, wanted: Sequence[int]) -> list[pa.ChunkedArray]:
        cells: list[tuple[str, list[Any]]] = [(self.header[index], []) for index in wanted]
        for number, record in self._records():
            for key, column in cells:
                if isinstance(value := record.get(key), list | dict):
                    raise UserError(f"{self.name}, line {number}: {key} must be a single value.")
                column.append(value)
        return [as_text(column) for _, column in cells]

    def place(self, row: int) -> str:
        return f"line {next(islice(self._records(), row, None))[0]}"


class _Worksheet:
    """The one sheet of a workbook that names the columns."""

    encoding = ""

    def __init__(self, path: Path, roles: Sequence[str], settings: TableSettings) -> None:
        from python_calamine import CalamineError, CalamineWorkbook

        try:
            book = CalamineWorkbook.from_path(path)
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(False)
                for name in book.sheet_names
            }
        except CalamineError as error:
            raise UserError(f"Cannot read {path}: {error}") from None
        headers = {}
        for name, rows in sheets.items():
            if top := [[str(cell) for cell in row] for row in rows[:TOP_ROWS]]:
                row = columns.header_row(top, roles, settings)
                headers[name] = row, top[row]
        if not headers:
            raise UserError(f"{path} is empty.")
        fitting = [
            s for s, (_, header) in headers.items() if columns.names_all(header, roles, settings)
        ]
        if len(fitting) > 1:
            raise UserError(
                f"{path}: the sheets {columns.listing(fitting)} all hold interactions. "
                "Save the one to use, or all of their rows, as a file of its own."
            )
        sheet = (fitting or list(headers))[0]
        self.name, (self.row, self.header) = f"{path} (sheet {sheet})", headers[sheet]
        self.rows = sheets[sheet][self.row + 1 :]

    def read(self, wanted: Sequence[int]) -> list[pa.ChunkedArray]:
        return [as_text([row[index] for row in self.rows]) for index in wanted]

    def place(self, row: int) -> str:
        return f"row {self.row + row + 2}"


def open_table(source: TableSource, roles: Sequence[str], settings: TableSettings) -> Table:
    """The suffix gives the format. The header is the row that names the `roles`."""
    if isinstance(source, pd.DataFrame):
        return _FrameTable(source)
    if not source.is_file():
        raise UserError(f"There is no file {source}.")
    suffixes = {suffix.lower() for suffix in source.suffixes[-2:]}
    if source.suffix.lower() in (".parquet", ".pq"):
        return _ParquetTable(source)
    if source.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
        return _Worksheet(source, roles, settings)
    if suffixes & {".jsonl", ".ndjson", ".json"}:
        return _JsonLinesTable(source, settings)
    return TextTable(source, roles, settings)
