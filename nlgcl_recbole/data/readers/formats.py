"""From sources to tables: each file goes to the reader of its format."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from nlgcl_recbole.data.readers import adjacency, columns, frames, headers
from nlgcl_recbole.data.readers.decoding import as_utf8, read_bytes
from nlgcl_recbole.data.readers.json_table import JsonTable
from nlgcl_recbole.data.readers.sources import TableSource, files_in, format_of, name_of, suffix_of
from nlgcl_recbole.data.readers.tables import EmptyTable, Table
from nlgcl_recbole.data.readers.text import TextTable
from nlgcl_recbole.data.readers.workbook import open_sheets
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


class Opener:
    """Opens tables that have a column for each of the `roles`: one in a list, or two in a log."""

    def __init__(self, roles: Sequence[str], settings: TableSettings, is_split: bool = False):
        self.roles, self.settings, self.is_log = roles, settings, len(roles) > 1
        # A split's other files follow its first, since a test file with two items for each user
        # could not be told from triples.
        self.may_guess_columns = is_split and not settings.columns
        self.has_workbook = False

    def open(self, sources: Sequence[TableSource]) -> list[Table]:
        """A table for each file, sheet or frame."""
        tables: list[Table] = []
        empty = None
        for source in sources:
            is_folder = isinstance(source, Path) and source.is_dir()
            if not (files := files_in(source) if is_folder else [source]):
                raise UserError(f"{source} holds no table.")
            found = []
            for file in files:
                try:
                    with reading(name_of(file)):
                        found += [self._completed(table, file) for table in self._tables(file)]
                except EmptyTable as error:  # A day with no rows.
                    empty = empty or error
                self.may_guess_columns = False
            if is_folder and self.is_log and found:
                _refuse_other_logs(source, found)
            tables += found
        if empty and not tables:
            raise empty
        return tables

    def _tables(self, path: TableSource) -> list[Table]:
        """The suffix gives the format. Where there is none, as in a pipe, the first bytes do."""
        if not isinstance(path, Path):
            return [frames.memory_table(path, self.roles, self.settings)]
        name, kind, raw = name_of(path), format_of(path.name), b""
        if kind == "matrix":
            return [frames.matrix_file(path)]
        is_compressed = suffix_of(path.name) != path.suffix.lower()
        if kind in ("text", "json", None) or is_compressed or not path.is_file():
            raw = read_bytes(path)
            kind = next((k for mark, k in _SIGNATURES.items() if raw.startswith(mark)), kind)
        if kind == "workbook":
            self.has_workbook = True
            return open_sheets(name, BytesIO(raw) if raw else path, self.roles, self.settings)
        if kind in ("parquet", "feather"):
            reader = frames.ParquetTable if kind == "parquet" else frames.feather_table
            return [reader(name, pa.py_buffer(raw) if raw else path)]
        data = as_utf8(raw, self.settings)
        if kind == "json" or _JSON.match(data):
            return [JsonTable(name, data)]
        if self.may_guess_columns and suffix_of(name) == ".txt":
            names = adjacency.guess_columns(name, data, self.settings)
            self.settings = self.settings.model_copy(update={"columns": names})
        if self.is_log and self._stated_columns() == adjacency.USER_LINES:
            return [adjacency.user_lines(name, data, self.settings.field_separator)]
        return [TextTable(name, data, self.roles, self.settings)]

    def _stated_columns(self) -> list[str] | None:
        return self.settings.columns if self.settings.insists_on("columns") else None

    def _completed(self, table: Table, source: TableSource) -> Table:
        """With the names of `--columns`, and with the columns that its folders' names hold."""
        if (names := self._stated_columns()) and names != adjacency.USER_LINES:
            # A grid has taken the names already, since its first row may be data.
            if len(table.header) == len(names) and not isinstance(table, headers.Grid):
                table.header = names
            if self.is_log and table.header[: len(names)] != names:
                raise UserError(
                    f"{table.name}: --columns names {len(names)} columns, and the table has "
                    f"{len(table.header)}: {columns.listing(table.header)}. Name each one, with _ "
                    "for one to pass over. If the row is split wrongly, give --field_separator."
                )
        if isinstance(source, Path):
            named = (part.split("=", 1) for part in source.parent.parts if "=" in part)
            table.partition = {
                key: unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "")
                for key, value in named
                if key not in table.header
            }
        return table


def _refuse_other_logs(folder: Path, tables: Sequence[Table]) -> None:
    """A folder may hold several logs. One log at most gains columns, and its files are numbered."""
    layouts = {t: frozenset(map(columns.folded, [*t.header, *t.partition])) for t in tables}
    numbered = {layouts[t] for t in tables if re.search(r"\d", t.name.removeprefix(str(folder)))}
    widest, most = max(layouts.items(), key=lambda item: len(item[1]))
    for table, names in layouts.items():
        is_alike = names == most or (names < most and {names, most} <= numbered)
        # Where there is no header, the first row differs from file to file, and is refused later.
        if not is_alike and headers.NUMBER not in headers.shape(table.header):
            raise UserError(
                f"{table.name} has the columns {columns.listing(table.header)}, and "
                f"{widest.name} has {columns.listing(widest.header)}. Give the files to read by "
                "name or by a glob, with a --data for each."
            )
