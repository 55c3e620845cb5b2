"""Delimited text: CSV, TSV, RecBole's atomic files, and columns with `::` or spaces between."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nlgcl_recbole.data.readers import columns, headers
from nlgcl_recbole.data.readers.decoding import text_lines
from nlgcl_recbole.data.readers.tables import ArrowTable, EmptyTable, Table, as_text
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings.schema import TableSettings

SEPARATORS = ("\t", "::", ";", ",", "|")
# What stands in for a separator of several characters, since the parsers take only one.
_UNIT = "\x1f"
_COMMENT = re.compile(r"[#%]*\s*$|[#%]+ |%%")
_BLOCK = 1 << 22
# A review can be longer than the module's default allows.
csv.field_size_limit(2**31 - 1)


class _Row(NamedTuple):
    """One way to split a top row."""

    cells: list[str]
    separator: str
    first_line: int
    last_line: int


def _delimiter(separator: str) -> str:
    return separator if len(separator) == 1 else _UNIT


def _delimited(data: bytes, separator: str) -> bytes:
    """With one character between fields. Any run of spaces and tabs counts as one space."""
    gaps = b"  ", b"\t", b"\n ", b" \n", b" \r"
    if separator == " " and (b" " in data[:1] + data[-1:] or any(gap in data for gap in gaps)):
        return re.sub(rb"(?m)^ | (?=\r|$)", b"", re.sub(rb"[ \t]{2,}|\t", b" ", data))
    return data if len(separator) == 1 else data.replace(separator.encode(), _UNIT.encode())


def _split(top: Sequence[str], separator: str) -> list[_Row]:
    """A row from each line on, so that a stray quote in a title swallows nothing."""
    lines = [_delimited(_bytes(line), separator).decode(errors="replace") for line in top]
    rows = []
    for first in range(len(top)):
        reader = csv.reader(lines[first:], delimiter=_delimiter(separator), skipinitialspace=True)
        rows.append(_Row(next(reader, []), separator, first, first + reader.line_num))
    return rows


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


class TextTable(Table):
    """The header is the row, and the separator the one, that best name the wanted columns."""

    def __init__(
        self, name: str, data: bytes, roles: Sequence[str], settings: TableSettings
    ) -> None:
        self.name, self.data = name, data
        self.top = top = list(islice(text_lines(data), headers.TOP_ROWS))
        if not data or data.isspace():
            raise EmptyTable(f"{name} is empty.")
        if "\0" in top[0]:
            raise UserError(f"{name} is binary, or UTF-16 with no mark: try --encoding utf-16-le.")
        given = settings.field_separator
        self.splits = {s: _split(top, s) for s in ([given] if given else [*SEPARATORS, " "])}
        row = self._best_header(roles, settings)
        # The row that is taken for a header, which `read` holds against the rows around it.
        self.header_row: _Row | None = row
        self.header, self.separator, self.lines_above = row.cells, row.separator, row.last_line
        if names := headers.stated_columns(row.cells, roles, settings):
            self._name_columns(names, row, roles, settings)
        self.delimiter = _delimiter(self.separator)
        line = top[self.lines_above - 1 if self.header_row else self.lines_above]
        self.spaced = line.count(f"{self.separator} ") == line.count(self.separator) > 0
        self.quoted = False

    def _best_header(self, roles: Sequence[str], settings: TableSettings) -> _Row:
        def best(rows: list[_Row]) -> _Row:
            return rows[headers.header_row([row.cells for row in rows], roles, settings)]

        by_line = [row for rows in zip(*self.splits.values(), strict=True) for row in rows]
        row = best([row for row in by_line if row.separator != " "] or by_line)
        # Titles and names hold spaces too, so those separate only where nothing else does.
        if " " in self.splits and roles[1:] and not columns.names_all(row.cells, roles, settings):
            spaced = best(self.splits[" "])
            below = {len(other.cells) for other in self.splits[" "][spaced.last_line :]}
            is_named = columns.names_all(spaced.cells, roles, settings)
            if len(spaced.cells) in below and len(spaced.cells) > 1:
                return spaced if is_named or len(row.cells) == 1 else row
        return row

    def _name_columns(
        self, names: list[str], best: _Row, roles: Sequence[str], settings: TableSettings
    ) -> None:
        """`--columns`. The file may have a header all the same, and comments or a title."""
        if len(best.cells) == len(names) and columns.names_all(best.cells, roles, settings):
            self.header = names
            return
        lines = {n: line for n, line in enumerate(self.top) if not _COMMENT.match(line)}
        bare = [re.sub('"[^"]*"', "", line) for line in lines.values()]
        # The count of names has no say, or `1;2;4,5` would pass for two columns.
        common = (s for s in self.splits if 2 * sum(s in line for line in bare) > len(bare))
        rows = self.splits[next(common, best.separator)]
        body = [rows[n] for n in lines if sum(map(bool, rows[n].cells)) > 1] or [best]
        first = body[0]
        # Lines may end in a separator.
        if len(first.cells) < len(names) or "".join(first.cells[len(names) :]).strip():
            if settings.insists_on("columns") and roles[1:]:
                raise headers.wrong_width(self.name, first.cells, names)
            return
        self.header = names + [""] * (len(first.cells) - len(names))
        self.separator, self.header_row = first.separator, None
        self.lines_above = first.first_line
        if headers.is_unknown_header(first.cells, [row.cells for row in body[1:]]):
            self.lines_above, self.header_row = first.last_line, first
        if passed := [line.strip() for line in self.top[: self.lines_above] if line.strip()]:
            self.notes = (f"Passed over at the top of {self.name}: {columns.listing(passed)}",)

    def first_row(self) -> list[str]:
        below = (row.cells for row in self.splits[self.separator][self.lines_above :])
        return next((cells for cells in below if len(cells) == len(self.header) and any(cells)), [])

    def lines(self) -> Table:
        lines = [line.rstrip("\r\n") for line in text_lines(self.data)]
        return ArrowTable(self.name, pa.table({"id": as_text(lines)}), "line")

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row with the line on which it starts: the slow reading, which explains a fault."""
        reader = csv.reader(
            islice(text_lines(self.data), self.lines_above, None),
            delimiter=self.delimiter,
            quotechar='"' if self.quoted else None,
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
        return not text.replace(self.delimiter, "").strip(" \t\r\n\x1a")

    def place(self, row: int) -> str:
        return f"{self.name}, line {next(islice(self._records(), row, None))[0]}"

    def _body(self, data: bytes) -> pa.Buffer:
        above = "".join(islice(text_lines(data), self.lines_above))
        return pa.py_buffer(data)[len(_bytes(above)) :]

    def _quotes_close(self, data: bytes) -> bool:
        """Arrow lets a stray quote swallow the rows after it, so this is asked first."""
        ends, body = rf"\x{ord(self.delimiter):02x}\r\n", self._body(data)
        field = rf'(?:"(?:[^"]|"")*"|[^"{ends}][^{ends}]*)?'
        offsets = pa.py_buffer(np.array([0, body.size], np.int64))
        whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, body])
        return pc.match_substring_regex(whole, rf"\A(?:{field}[{ends}])*{field}\z")[0].as_py()

    def read(self, wanted: Sequence[int]) -> list[pa.ChunkedArray]:
        if row := self.header_row:
            top = [other.cells for other in self.splits[self.separator]]
            headers.refuse_lost_rows(self.name, top, row.first_line, row.last_line, wanted[:2])
        self.data = _delimited(self.data, self.separator)
        has_quotes = self.data.find(b'"', len(self.data) - self._body(self.data).size) >= 0
        # Files with tabs or `::` are often written with no quoting: a quote there may be just text.
        may_be_bare = not has_quotes or self.separator in ("\t", "::")
        if may_be_bare and (cells := self._parse(wanted)):
            return list(map(_unquoted, cells)) if has_quotes else cells
        self.quoted = has_quotes and not (self.separator == "\t" and columns.is_atomic(self.header))
        is_sound = self.quoted and not self.spaced and self._settle_quotes()
        if is_sound and (cells := self._parse(wanted)):
            return cells
        # Arrow sees no quote after a space, and takes no row that is longer than its block.
        rows = [[record[index] for index in wanted] for _, record in self._records()]
        cells = [as_text([row[n] for row in rows]) for n in range(len(wanted))]
        return list(map(_unquoted, cells)) if has_quotes and not self.quoted else cells

    def _settle_quotes(self) -> bool:
        """Databases write a quote as `\\"`. That is the reading where doubled quotes give none."""
        if self._quotes_close(self.data):
            return True
        doubled = re.sub(rb'\\([\\"])', lambda m: b'""' if m[1] == b'"' else m[1], self.data)
        if is_escaped := self._quotes_close(doubled):
            self.data, self.name = doubled, f"{self.name} (with a backslash before quotes)"
        return is_escaped

    def _parse(self, wanted: Sequence[int]) -> list[pa.ChunkedArray] | None:
        names, body = [str(index) for index in range(len(self.header))], self._body(self.data)
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(body if body.size else b"\n"),
                pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter,
                    quote_char='"' if self.quoted else False,
                    newlines_in_values=self.quoted,
                    invalid_row_handler=lambda row: "skip" if self._is_blank(row.text) else "error",
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(names, pa.string()),
                    include_columns=[names[index] for index in sorted(set(wanted))],
                ),
            )
        except pa.ArrowInvalid:
            return None
        cells = [table[names[index]] for index in wanted]
        return [pc.ascii_ltrim(column, " ") for column in cells] if self.spaced else cells


def _unquoted(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """A cell that is quoted as a whole loses its quotes, as it does in RecBole."""
    raw = cells.cast(pa.binary())
    inner = pc.replace_substring(pc.binary_slice(raw, 1, -1), '""', '"')
    raw = pc.if_else(pc.match_substring_regex(raw, r'^"([^"]|"")*"$'), inner, raw)
    return pa.chunked_array([chunk.view(pa.string()) for chunk in raw.chunks], pa.string())
