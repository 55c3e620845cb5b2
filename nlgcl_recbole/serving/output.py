"""Writing a stream of result tables as CSV, Parquet or xlsx."""

import io
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.csv

from nlgcl_recbole.host.errors import UserError
from nlgcl_recbole.serving.files import replacing

_SHEET_ROWS = 1_048_576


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


def _write_xlsx(path: Path, schema: pa.Schema, tables: Iterator[pa.Table]) -> None:
    """Ids go into text cells: a spreadsheet keeps `007`, and does not run `=1+1`."""
    import xlsxwriter

    # The library wraps a write error in an exception of its own, so it gets memory to write to.
    with xlsxwriter.Workbook(packed := io.BytesIO(), {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        rows = (zip(*table.to_pydict().values(), strict=True) for table in tables)
        for number, row in enumerate(chain([schema.names], chain.from_iterable(rows))):
            if number == _SHEET_ROWS:
                raise UserError(f"A sheet holds {_SHEET_ROWS:,} rows. Write CSV or Parquet.")
            for column, cell in enumerate(row):
                write = sheet.write_string if isinstance(cell, str) else sheet.write_number
                write(number, column, cell)
    path.write_bytes(packed.getvalue())


def write_tables(out: str | Path | None, tables: Iterable[pa.Table]) -> None:
    """The suffix of `out` gives the format; `None` is CSV on standard output.

    There must be at least one table, which may be empty.
    """
    suffix = ".csv" if out is None else Path(out).suffix.lower()
    if suffix not in (".csv", ".tsv", ".parquet", ".xlsx"):
        raise UserError(
            f"Cannot tell the format of {out}: end it in .csv, .tsv, .parquet or .xlsx."
        )
    rest = iter(tables)
    first = next(rest)
    tables = chain([first], rest)
    if out is None:
        try:
            _write_csv(sys.stdout.buffer, first.schema, tables, ",")
            sys.stdout.flush()
        except BrokenPipeError:
            raise
        except OSError as error:
            raise UserError(f"Cannot write to standard output: {error}") from None
        return
    with replacing(Path(out)) as partial:
        if suffix == ".parquet":
            _write_parquet(partial, first.schema, tables)
        elif suffix == ".xlsx":
            _write_xlsx(partial, first.schema, tables)
        else:
            with partial.open("wb") as file:
                _write_csv(file, first.schema, tables, "\t" if suffix == ".tsv" else ",")
