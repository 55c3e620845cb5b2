"""From sources to tables: each file goes to the reader of its format."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from itertools import groupby
from pathlib import Path

import pyarrow as pa

from nlgcl_recbole.data.readers import adjacency, frames, headers
from nlgcl_recbole.data.readers.decoding import as_utf8, read_bytes
from nlgcl_recbole.data.readers.json_table import JsonTable
from nlgcl_recbole.data.readers.sources import TableSource, files_in, format_of, name_of
from nlgcl_recbole.data.readers.tables import EmptyTable, Partition, Stack, Table
from nlgcl_recbole.data.readers.text import TextTable
from nlgcl_recbole.data.readers.workbook import Sheet, open_sheets
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings.schema import TableSettings

_SIGNATURES = {b"PAR1\x15": "parquet", b"ARROW1\0": "feather", b"PK\3\4": "workbook"}
_JSON = re.compile(rb'\s*((\[\s*)?\{\s*"|\[\s*("|\[\s*["\d]|\d+\s*(,|\]\s*$)))')


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except UnicodeError as error:
        raise UserError(f"Cannot read {name}: {error}. Check --encoding.") from None
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"Cannot read {name}: {error}") from None


def _open_file(path: Path, roles: Sequence[str], settings: TableSettings) -> list[Table]:
    """The suffix gives the format. Where there is none, as in a pipe, the first bytes do."""
    name, kind, raw = name_of(path), format_of(path.name), None
    if kind == "matrix":
        return [frames.matrix_file(path)]
    if kind in ("text", "json", None) or not path.is_file() or format_of(f"a{path.suffix}") is None:
        raw = read_bytes(path)
        kind = next((k for mark, k in _SIGNATURES.items() if raw.startswith(mark)), kind)
    if kind == "workbook":
        return open_sheets(name, path if raw is None else BytesIO(raw), roles, settings)
    if kind in ("parquet", "feather"):
        reader = frames.ParquetTable if kind == "parquet" else frames.feather_table
        return [reader(name, path if raw is None else pa.py_buffer(raw))]
    assert raw is not None
    data = as_utf8(raw, settings)
    if kind == "json" or _JSON.match(data):
        return [JsonTable(name, data)]
    if settings.columns == adjacency.USER_LINES and settings.insists_on("columns") and roles[1:]:
        return [adjacency.user_lines(name, data, settings.field_separator)]
    return [TextTable(name, data, roles, settings)]


def _open(source: TableSource, roles: Sequence[str], settings: TableSettings) -> list[Table]:
    with reading(name_of(source)):
        if isinstance(source, Path):
            tables = _open_file(source, roles, settings)
        else:
            tables = [frames.memory_table(source, roles, settings)]
    names, is_log = settings.columns, len(roles) > 1
    if names and names != adjacency.USER_LINES and settings.insists_on("columns"):
        for table in tables:
            # Text and sheets have taken the names already, as their first row may be data.
            if len(table.header) == len(names) and not isinstance(table, TextTable | Sheet):
                table.header = names
            if is_log and table.header[: len(names)] != names:
                raise headers.wrong_width(table.name, table.header, names)
    if is_log and isinstance(source, Path) and "=" in str(source.parent):
        return [Partition(table, source) for table in tables]
    return tables


def open_tables(
    sources: Sequence[TableSource], roles: Sequence[str], settings: TableSettings
) -> list[Table]:
    """A table for each file, sheet or frame. Its header is the row that names the `roles`."""
    tables: list[Table] = []
    empty = None
    for source in sources:
        is_folder = isinstance(source, Path) and source.is_dir()
        if not (files := files_in(source) if is_folder else [source]):
            raise UserError(f"{source} holds no table.")
        found = []
        for file in files:
            try:
                found += _open(file, roles, settings)
            except EmptyTable as error:  # A day with no rows.
                empty = empty or error
        if is_folder and len(roles) > 1:
            headers.refuse_unlike(source, found)
        tables += found
    if empty and not tables:
        raise empty
    return tables


def stacked(tables: Sequence[Table]) -> list[Table]:
    """Neighbours with one format and one header, as one table."""
    groups = [list(group) for _, group in groupby(tables, lambda t: (type(t), t.header))]
    return [Stack(group) if len(group) > 1 else group[0] for group in groups]
