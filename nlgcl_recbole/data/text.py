"""Delimited text: CSV, TSV and RecBole's atomic files."""

import csv
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nlgcl_recbole.data import columns
from nlgcl_recbole.data.decoding import read_utf8, text_lines
from nlgcl_recbole.host.errors import UserError
from nlgcl_recbole.host.schema import TableSettings

TOP_ROWS = 50
_SEPARATORS = "\t;,|"
# A review can be longer than the module's default allows.
csv.field_size_limit(2**31 - 1)


class _Header(NamedTuple):
    """One way to read a top row as the header."""

    cells: list[str]
    separator: str
    last_line: int


def _possible_headers(top: Sequence[str], separators: str) -> Iterator[_Header]:
    for first in range(len(top)):
        for separator in separators:
            rows = csv.reader(top[first:], delimiter=separator, skipinitialspace=True)
            yield _Header(next(rows), separator, first + rows.line_num)


class TextTable:
    """The header is the row, and the separator the one, that best name the wanted columns."""

    def __init__(self, path: Path, roles: Sequence[str], settings: TableSettings) -> None:
        self.name = str(path)
        self.data, self.encoding = read_utf8(path, settings)
        top = list(islice(text_lines(self.data), TOP_ROWS))
        if not any(map(str.strip, top)):
            raise UserError(f"{path} is empty.")
        if "\0" in top[0]:
            raise UserError(f"{path} is binary, or UTF-16 with no mark: try --encoding utf-16-le.")
        options = list(_possible_headers(top, settings.field_separator or _SEPARATORS))
        chosen = options[columns.header_row([option.cells for option in options], roles, settings)]
        self.header, self.separator, self.lines_above = chosen
        line = top[self.lines_above - 1]
        self.spaced = line.count(f"{self.separator} ") == line.count(self.separator) > 0
        self.start = len("".join(top[: self.lines_above]).encode())
        self.quoted = False

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row with the line on which it starts: the slow, strict reading."""
        lines = islice(text_lines(self.data), self.lines_above, None)
        quote = '"' if self.quoted else None
        reader = csv.reader(
            lines,
            delimiter=self.separator,
            quotechar=quote,
            skipinitialspace=self.spaced,
            strict=True,
        )
        line = self.lines_above + 1
        try:
            for record in reader:
                if len(record) == len(self.header):
                    yield line, record
                elif not self._is_blank("".join(record)):
                    raise UserError(
                        f"{self.name}, line {line}: {len(record)} fields where the header has "
                        f"{len(self.header)}: {columns.listing(record)}."
                    )
                line = self.lines_above + reader.line_num + 1
        except csv.Error as error:
            raise UserError(
                f"{self.name}, line {line}: a quote is not closed where its field ends ({error})."
            ) from None

    def _is_blank(self, text: str) -> bool:
        return not text.replace(self.separator, "").strip()

    def _check_rows(self) -> None:
        for _ in self._records():
            pass

    def place(self, row: int) -> str:
        return f"line {next(islice(self._records(), row, None))[0]}"

    def _needs_quoting(self) -> bool:
        """Tab-separated files are often written with none, so a quote there may be just text."""
        if self.separator != "\t":
            return True
        if columns.is_atomic(self.header):
            return False
        try:
            self._check_rows()
        except UserError:
            return True
        return False

    def read(self, wanted: Sequence[int]) -> list[pa.ChunkedArray]:
        has_quotes = self.data.find(b'"', self.start) >= 0
        self.quoted = has_quotes and self._needs_quoting()
        if self.quoted and self.spaced:
            # Arrow does not see a quote that follows a space.
            rows = [[record[index] for index in wanted] for _, record in self._records()]
            return [
                pa.chunked_array([[row[n] for row in rows]], pa.string())
                for n in range(len(wanted))
            ]
        if self.quoted:
            # Arrow lets a stray quote swallow the rows after it.
            self._check_rows()
        names = [str(index) for index in range(len(self.header))]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(pa.py_buffer(self.data)[self.start :] or b"\n"),
                pyarrow.csv.ReadOptions(column_names=names, block_size=1 << 22),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator,
                    quote_char='"' if self.quoted else False,
                    newlines_in_values=self.quoted,
                    invalid_row_handler=lambda row: "skip" if self._is_blank(row.text) else "error",
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    include_columns=[names[index] for index in sorted(set(wanted))],
                ),
            )
        except pa.ArrowInvalid as error:
            self._check_rows()
            raise UserError(f"Cannot read {self.name}: {error}") from None
        cells = [table[names[index]] for index in wanted]
        if self.spaced:
            cells = [pc.utf8_ltrim(column, " ") for column in cells]
        return list(map(_unquoted, cells)) if has_quotes and not self.quoted else cells


def _unquoted(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """A cell that is quoted as a whole loses its quotes, as it does in RecBole."""
    inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
    return pc.if_else(pc.match_substring_regex(cells, r'^"([^"]|"")*"$'), inner, cells)
