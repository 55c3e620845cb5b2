"""Writing a stream of result tables as CSV, Parquet or xlsx."""

import io
import os
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.csv

from nlgcl_recbole.errors import UserError
from nlgcl_recbole.serving.earlier import Kind
from nlgcl_recbole.settings import arguments
from nlgcl_recbole.store.files import refuse_foreign, replacing

_SHEET_ROWS, _CELL_LENGTH = 1_048_576, 32_767


def _write_csv(file: IO[bytes], schema: pa.Schema, tables: Iterator[pa.Table], sep: str) -> None:
    file.write(sep.join(schema.names).encode() + b"\n")
    for table in tables:
        # Arrow quotes all text or none, and refuses none where a cell needs quotes.
        for style in ("none", "needed"):
            options = pyarrow.csv.WriteOptions(
                include_header=False, delimiter=sep, quoting_style=style
            )
            try:
                pyarrow.csv.write_csv(table, sink := pa.BufferOutputStream(), options)
            except pa.ArrowInvalid:
                continue
            file.write(sink.getvalue())
            break


def _write_parquet(path: Path, schema: pa.Schema, tables: Iterator[pa.Table]) -> None:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for table in tables:
            writer.write_table(table)


class _Archive(io.BytesIO):
    """After a failure, the zip writer ends its file when it is collected, and must find it open."""

    def close(self) -> None:
        pass


def _write_xlsx(path: Path, schema: pa.Schema, tables: Iterator[pa.Table]) -> None:
    """Ids go into text cells: a spreadsheet keeps `007`, and does not run `=1+1`."""
    import xlsxwriter

    held, n_rows = [], 1
    for table in tables:
        held.append(table)
        if (n_rows := n_rows + len(table)) > _SHEET_ROWS:
            raise UserError(f"A sheet holds {_SHEET_ROWS:,} rows. Write CSV or Parquet.")
    packed = _Archive()
    book = xlsxwriter.Workbook(packed, {"constant_memory": True, "tmpdir": path.parent})
    sheet = book.add_worksheet()
    rows = (zip(*table.to_pydict().values(), strict=True) for table in held)
    for number, row in enumerate(chain([schema.names], chain.from_iterable(rows))):
        for column, cell in enumerate(row):
            write = sheet.write_string if isinstance(cell, str) else sheet.write_number
            if cell is not None and write(number, column, cell):
                raise UserError(
                    f"A cell holds {_CELL_LENGTH:,} characters, and an id has more. Write CSV or "
                    "Parquet."
                )
    try:
        book.close()
    except xlsxwriter.exceptions.FileCreateError as error:
        raise error.args[0] from None
    path.write_bytes(packed.getvalue())


def _print_csv(schema: pa.Schema, tables: Iterator[pa.Table]) -> None:
    try:
        _write_csv(sys.stdout.buffer, schema, tables, ",")
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(f"Cannot write to standard output: {error}") from None


class Output:
    """A file whose suffix gives its format, or `-` for CSV on standard output.

    Making one refuses, before any work, a file that should not be replaced.
    """

    def __init__(self, flag: str, out: str | Path, kind: Kind, overwrite: bool) -> None:
        self.path = path = arguments.path(flag, out)
        self.overwrite, self.suffix = arguments.flag("overwrite", overwrite), path.suffix.lower()
        self.is_printed = str(path) == "-"
        if self.is_printed:
            return
        if self.suffix not in (".csv", ".tsv", ".parquet", ".xlsx"):
            raise UserError(
                f"Cannot tell the format of {out}: end it in .csv, .tsv, .parquet or .xlsx."
            )
        if not overwrite:
            refuse_foreign(path, kind.name, kind.wrote)

    def refuse_to_replace(self, inputs: Iterable[Path]) -> None:
        """An earlier output may be what this very call reads, or lie in a folder that it reads."""
        if self.overwrite or self.is_printed or not os.path.exists(self.path):  # noqa: PTH110
            return
        if any(self.path.resolve().is_relative_to(source.resolve()) for source in inputs):
            raise UserError(
                f"{self.path} is an input too. Choose another name, or add --overwrite."
            )

    def write(self, tables: Iterable[pa.Table]) -> None:
        """There must be at least one table, which may be empty."""
        rest = iter(tables)
        first = next(rest)
        tables = chain([first], rest)
        if self.is_printed:
            _print_csv(first.schema, tables)
            return
        with replacing(self.path) as partial:
            if self.suffix == ".parquet":
                _write_parquet(partial, first.schema, tables)
            elif self.suffix == ".xlsx":
                _write_xlsx(partial, first.schema, tables)
            else:
                with partial.open("wb") as file:
                    _write_csv(file, first.schema, tables, "\t" if self.suffix == ".tsv" else ",")
