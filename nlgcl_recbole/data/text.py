"""Delimited text: CSV, TSV and RecBole's atomic files."""

import csv
import io
import lzma
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile

import charset_normalizer
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from fsspec.implementations.local import LocalFileSystem

from nlgcl_recbole.data import columns
from nlgcl_recbole.host import memory
from nlgcl_recbole.host.errors import UserError
from nlgcl_recbole.host.schema import TableSettings

TOP_ROWS = 50
_SEPARATORS = ",;\t|"
# Unicode, and the Windows code pages that their letters tell apart.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252", "cp1251", "cp932", "gb18030"]


def read_utf8(path: Path, encoding: str | None) -> tuple[bytes, str]:
    """A text file's content as UTF-8, and the encoding that it had."""
    room = memory.available_bytes() // 4
    job, advice = f"Reading {path}", "Keep only the columns that are needed, or use Parquet."
    memory.require(4 * path.stat().st_size, job, advice)
    try:
        with LocalFileSystem().open(str(path.absolute()), compression="infer") as file:
            raw = b"".join(islice(iter(lambda: file.read(1 << 24), b""), (room >> 24) + 1))
    except (OSError, EOFError, BadZipFile, lzma.LZMAError, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {error}") from None
    memory.require(4 * len(raw), f"{job}, even in part,", advice, 4 * room)
    matches = charset_normalizer.from_bytes(
        raw,
        cp_isolation=[encoding] if encoding else _ENCODINGS,
        threshold=100,
        preemptive_behaviour=False,
    )
    # What is valid UTF-8 is UTF-8, however unlikely its letters are as a language.
    match = min(matches, key=lambda m: "utf_8" not in m.could_be_from_charset, default=None)
    if match is None:
        raise UserError(f"{path} is not {encoding or 'readable'} text. Set --encoding.")
    return str(match).encode(), match.encoding


def text_lines(data: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", newline="")


def _dialect(line: str, separator: str | None) -> tuple[str, bool]:
    """A line's separator, and whether spaces follow it."""
    try:
        dialect = csv.Sniffer().sniff(line[:2000], separator or _SEPARATORS)
    except csv.Error:
        return separator or ",", False
    return dialect.delimiter, dialect.skipinitialspace


class TextTable:
    def __init__(self, path: Path, roles: Sequence[str], settings: TableSettings) -> None:
        self.name = str(path)
        self.data, self.encoding = read_utf8(path, settings.encoding)
        top = list(islice(text_lines(self.data), TOP_ROWS))
        if not any(map(str.strip, top)):
            raise UserError(f"{path} is empty.")
        dialects = [_dialect(line, settings.field_separator) for line in top]
        rows = [
            next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
            for line, (separator, _) in zip(top, dialects, strict=True)
        ]
        row = columns.header_row(rows, roles, settings)
        self.header, (self.separator, self.spaced) = rows[row], dialects[row]
        self.lines_above = row + 1
        self.start = len("".join(top[: row + 1]).encode())
        self.quoted = False

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row with the line on which it starts: the slow, strict reading."""
        lines = islice(text_lines(self.data), self.lines_above, None)
        quote = '"' if self.quoted else None
        reader = csv.reader(lines, delimiter=self.separator, quotechar=quote, strict=True)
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

    def read(self, wanted: Sequence[int]) -> list[pa.ChunkedArray]:
        # Arrow lets a stray quote swallow the rows after it, so quoted files are checked first.
        # Atomic files have no quoting, and in other tab-separated files it is optional.
        self.quoted = not columns.is_atomic(self.header) or self.separator != "\t"
        if self.quoted and self.data.find(b'"', self.start) >= 0:
            try:
                self._check_rows()
            except UserError:
                if self.separator != "\t":
                    raise
                self.quoted = False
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
        return [self._cells(table[names[index]]) for index in wanted]

    def _cells(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        if self.spaced:
            cells = pc.utf8_ltrim(cells, " ")
        if (self.spaced or not self.quoted) and b'"' in self.data:
            # A cell that is quoted as a whole loses its quotes, as it does in RecBole.
            inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
            cells = pc.if_else(pc.match_substring_regex(cells, r'^"([^"]|"")*"$'), inner, cells)
        return cells
