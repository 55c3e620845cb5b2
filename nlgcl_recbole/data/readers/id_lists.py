"""A list of user ids or item ids: a table's column, or one id a line."""

import re
from collections.abc import Container

from nlgcl_recbole.data.ids import as_id
from nlgcl_recbole.data.readers import columns
from nlgcl_recbole.data.readers.cells import read_columns
from nlgcl_recbole.data.readers.formats import open_tables, reading
from nlgcl_recbole.data.readers.sources import Tables, table_sources
from nlgcl_recbole.data.readers.tables import EmptyTable, Table
from nlgcl_recbole.data.readers.text import SEPARATORS, TextTable
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings.schema import TableSettings

_SEPARATOR = re.compile("|".join(map(re.escape, SEPARATORS)))
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def read_ids(
    source: Tables, role: str, settings: TableSettings, known: Container[str]
) -> list[str]:
    """Distinct, and in order. The `known` ids settle whether a line is an id, a header or a row."""
    if not settings.insists_on("columns"):
        settings = settings.model_copy(update={"columns": None})
    try:
        tables = open_tables(table_sources(source, f"The list of {role}s"), [role], settings)
    except EmptyTable:
        return []
    ids: list[str] = []
    for table in tables:
        with reading(table.name):
            lines = None if _has_columns(table, role, settings, known) else table.lines()
            ids += (
                _listed(lines, role, settings, known) if lines else _column(table, role, settings)
            )
    return list(dict.fromkeys(ids))


def _has_columns(table: Table, role: str, settings: TableSettings, known: Container[str]) -> bool:
    """A line such as `book, used` names a column too, but may well be an id."""
    if len(table.header) < 2 or not columns.names_all(table.header, [role], settings):
        return False
    if not isinstance(table, TextTable):
        return True
    widths = {len(row.cells) for row in table.splits[table.separator][table.lines_above :]} - {0}
    return widths != {1} and not any(as_id(line) in known for line in table.top)


def _cells(table: Table, index: int) -> list[str]:
    return read_columns(table, {"id": index})["id"].ids().categories.tolist()


def _column(table: Table, role: str, settings: TableSettings) -> list[str]:
    if len(table.header) == 1:
        return _cells(table, 0)
    return _cells(table, columns.find(table.name, table.header, role, settings, required=True) or 0)


def _unquoted(text: str) -> str:
    quoted = _QUOTED.fullmatch(text.strip())
    return as_id(quoted[1].replace('""', '"') if quoted else text) or ""


def _listed(table: Table, role: str, settings: TableSettings, known: Container[str]) -> list[str]:
    """One id a line, perhaps quoted as in CSV, and perhaps under a header."""
    ids = [line if line in known else _unquoted(line.rstrip(",;")) for line in _cells(table, 0)]
    if ids and ids[0] not in known and columns.names_all(ids[:1], [role], settings):
        del ids[0]
    if settings.columns != [role]:
        _refuse_rows(table, role, ids, known)
    return list(filter(None, ids))


def _refuse_rows(table: Table, role: str, lines: list[str], known: Container[str]) -> None:
    """A line that is no id, but holds one, is more likely the row of a table with no header."""
    for separator, cells in ((_SEPARATOR, slice(None)), (re.compile(" "), slice(1))):
        split = [line for line in lines if separator.search(line)]
        # An id that holds the separator shows that lines are whole.
        if any(line in known for line in split):
            continue
        for line in split:
            if line not in known and any(
                _unquoted(c) in known for c in separator.split(line)[cells]
            ):
                raise UserError(
                    f"{table.name}: the line {columns.shown(line)} is no known {role}, but holds "
                    f"one. If the file is a table, give --{role}_col, or --columns {role},_ where "
                    f"it has no header. If each line is one id, give --columns {role}."
                )
