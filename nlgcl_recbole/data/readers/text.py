"""Delimited text: CSV, TSV, RecBole's atomic files, and columns with `::` or spaces between."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nlgcl_recbole.data.readers import columns
from nlgcl_recbole.data.readers.decoding import text_lines
from nlgcl_recbole.data.readers.headers import COMMENT, TOP_ROWS, Grid, Row, merit
from nlgcl_recbole.data.readers.tables import EmptyTable, as_text
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings.schema import TableSettings

_SEPARATORS = ("\t", "::", ";", ",", "|")
# What stands in for a separator of several characters, since the parsers take only one.
_UNIT = "\x1f"
_BLOCK = 1 << 22
# A review can be longer than the module's default allows.
csv.field_size_limit(2**31 - 1)


def _delimited(data: bytes, separator: str) -> tuple[bytes, str]:
    """With one character between fields. Any run of spaces and tabs counts as one space."""
    if len(separator) > 1:
        return data.replace(separator.encode(), _UNIT.encode()), _UNIT
    gaps = b"  ", b"\t", b"\n ", b" \n", b" \r"
    if separator == " " and (b" " in data[:1] + data[-1:] or any(gap in data for gap in gaps)):
        data = re.sub(rb"(?m)^ | (?=\r|$)", b"", re.sub(rb"[ \t]{2,}|\t", b" ", data))
    return data, separator


def _head(data: bytes, lines: int) -> bytes:
    return "".join(islice(text_lines(data), lines)).encode(errors="surrogateescape")


def _split(head: bytes, separator: str) -> list[Row]:
    """A row from each line on, so that a stray quote in a title swallows nothing."""
    head, delimiter = _delimited(head, separator)
    lines = [line.decode(errors="replace") for line in head.splitlines(keepends=True)]
    rests = (lines[n:] for n in range(len(lines)))
    return [next(csv.reader(rest, delimiter=delimiter, skipinitialspace=True)) for rest in rests]


def _separator(
    lines: list[str], splits: Mapping[str, list[Row]], roles: Sequence[str], settings: TableSettings
) -> str:
    """The one that splits out the columns' names; or else the first that most lines hold."""
    stated = len(settings.columns or ()) if settings.insists_on("columns") else 0
    named = [
        (separator != " ", merit(row, roles, settings), -line, separator)
        for separator, rows in splits.items()
        for line, row in enumerate(rows)
        if columns.names_all(row, roles, settings) and stated in (0, 1, len(row))
        # Titles and names hold spaces too, so those separate only rows of one width.
        if separator != " " or len(row) in map(len, rows[line + 1 :])
    ]
    if named:
        return max(named, key=lambda option: option[:-1])[-1]
    body = (line for line in lines if line.strip() and not COMMENT.match(line))
    bare = [re.sub('"[^"]*"', "", line) for line in body]
    held = {separator: sum(separator in line for line in bare) for separator in splits}
    likeliest = max(held, key=lambda s: (s != " ", held[s]))
    return next((s for s in held if 2 * held[s] > len(bare)), likeliest)


class TextTable(Grid):
    def __init__(
        self, name: str, data: bytes, roles: Sequence[str], settings: TableSettings
    ) -> None:
        if not data or data.isspace():
            raise EmptyTable(f"{name} is empty.")
        head, given = _head(data, TOP_ROWS), settings.field_separator
        self.data, self.top_lines = data, list(text_lines(head))
        if "\0" in self.top_lines[0]:
            raise UserError(f"{name} is binary, or UTF-16 with no mark: try --encoding utf-16-le.")
        # The spaces in a list of ids belong to the ids.
        usual = [*_SEPARATORS, " "] if len(settings.columns or roles) > 1 else _SEPARATORS
        splits = {s: _split(head, s) for s in ([given] if given else usual)}
        self.separator = separator = _separator(self.top_lines, splits, roles, settings)
        super().__init__(name, splits[separator], roles, settings)
        first = self.start if self.header_row is None else self.header_row
        if self.header_row is not None:
            # A name in quotes may span lines.
            self.start += len(re.findall(r"\r\n?|\n", "".join(self.top[first])))
        line = self.top_lines[first]
        self.spaced = line.count(f"{separator} ") == line.count(separator) > 0
        self.quoted = False

    def read(self, wanted: Sequence[int]) -> list[pa.ChunkedArray]:
        self.refuse_lost_rows(wanted[:2])
        if self.start > len(self.top_lines):
            raise UserError(f"{self.name}: a quote in the header is not closed.")
        self.data, self.delimiter = _delimited(self.data, self.separator)
        has_quotes = self.data.find(b'"', len(_head(self.data, self.start))) >= 0
        # Files with tabs or `::` are often written with no quoting: a quote there may be just text.
        cells = self._parse(wanted) if not has_quotes or self.separator in ("\t", "::") else None
        if not cells and has_quotes:
            self.quoted = not (self.separator == "\t" and columns.is_atomic(self.header))
            if self.quoted and not self.spaced and self._settle_quotes():
                cells = self._parse(wanted)
        if not cells:
            # Arrow sees no quote after a space, and takes no row that is longer than its block.
            rows = [[record[index] for index in wanted] for _, record in self._records()]
            cells = [as_text([row[n] for row in rows]) for n in range(len(wanted))]
        return list(map(_unquoted, cells)) if has_quotes and not self.quoted else cells

    def place(self, row: int) -> str:
        return f"{self.name}, line {next(islice(self._records(), row, None))[0]}"

    def _body(self, data: bytes) -> pa.Buffer:
        return pa.py_buffer(data)[len(_head(data, self.start)) :]

    def _is_blank(self, text: str) -> bool:
        return not text.replace(self.delimiter, "").strip(" \t\r\n\x1a")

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

    def _quotes_close(self, data: bytes) -> bool:
        """Arrow has no strict mode: it lets a stray quote swallow the rows after it."""
        ends, body = rf"\x{ord(self.delimiter):02x}\r\n", self._body(data)
        field = rf'(?:"(?:[^"]|"")*"|[^"{ends}][^{ends}]*)?'
        offsets = pa.py_buffer(np.array([0, body.size], np.int64))
        whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, body])
        return pc.match_substring_regex(whole, rf"\A(?:{field}[{ends}])*{field}\z")[0].as_py()

    def _settle_quotes(self) -> bool:
        """Databases write a quote as `\\"`. That is the reading where doubled quotes give none."""
        if self._quotes_close(self.data):
            return True
        doubled = re.sub(rb'\\([\\"])', lambda m: b'""' if m[1] == b'"' else m[1], self.data)
        if is_escaped := self._quotes_close(doubled):
            self.data, self.name = doubled, f"{self.name} (with a backslash before quotes)"
        return is_escaped

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row with the line on which it starts: the slow reading, which explains a fault."""
        reader = csv.reader(
            islice(text_lines(self.data), self.start, None),
            delimiter=self.delimiter,
            quotechar='"' if self.quoted else None,
            skipinitialspace=self.spaced,
            strict=True,
        )
        line = self.start + 1
        try:
            for record in reader:
                if len(record) == len(self.header):
                    yield line, record
                elif not self._is_blank("".join(record)):
                    raise UserError(
                        f"{self.name}, line {line}: {len(record)} fields where the header has "
                        f"{len(self.header)}: {columns.listing(record)}."
                    )
                line = self.start + reader.line_num + 1
        except csv.Error as error:
            raise UserError(
                f"{self.name}, line {line}: a quote is not closed where its field ends ({error})."
            ) from None


def _unquoted(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """A cell that is quoted as a whole loses its quotes, as it does in RecBole."""
    raw = cells.cast(pa.binary())
    inner = pc.replace_substring(pc.binary_slice(raw, 1, -1), '""', '"')
    raw = pc.if_else(pc.match_substring_regex(raw, r'^"([^"]|"")*"$'), inner, raw)
    return pa.chunked_array([chunk.view(pa.string()) for chunk in raw.chunks], pa.string())
