"""A list of user ids or item ids: a table's column, or one id a line."""

import re
from collections.abc import Container

from nlgcl_recbole.data.ids import as_id
from nlgcl_recbole.data.readers import columns
from nlgcl_recbole.data.readers.cells import read_columns
from nlgcl_recbole.data.readers.decoding import text_lines
from nlgcl_recbole.data.readers.formats import reading
from nlgcl_recbole.data.readers.tables import Table
from nlgcl_recbole.data.readers.text import TextTable
from nlgcl_recbole.data.readers.workbook import Sheet
from nlgcl_recbole.settings.schema import TableSettings

_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def read_ids(
    table: Table, role: str, settings: TableSettings, known: Container[str]
) -> tuple[list[str], bool]:
    """The distinct ids, and whether each is a whole line of a file.

    The `known` ids settle whether a line is an id, a header or a row.
    """
    with reading(table.name):
        if isinstance(table, TextTable) and not _has_columns(table, role, settings, known):
            lines = [line.rstrip("\r\n") for line in text_lines(table.data)]
            table = Table(table.name, ["id"], [lines], "line")
        elif isinstance(table, Sheet) and len(table.header) == 1:
            table = Table(table.name, ["id"], [table.whole_column(0)])
        else:
            index = 0 if len(table.header) == 1 else columns.require(table, role, settings)
            return _column(table, index), False
        ids = [_unquoted(line, known) for line in _column(table, 0)]
    has_header = ids and ids[0] not in known and columns.names_all(ids[:1], [role], settings)
    return list(filter(None, ids[1:] if has_header else ids)), True


def _has_columns(
    table: TextTable, role: str, settings: TableSettings, known: Container[str]
) -> bool:
    """A line such as `book, used` names a column too, but may well be an id, or a row of data."""
    found = columns.candidates(table.header, role, settings)
    if len(table.header) < 2 or not found:
        return False
    above = table.top_lines[: table.start]
    entries = [*table.top_lines, *(_unquoted(line.strip(), known) for line in above)]
    if table.header_row is not None and not settings.insists_on(f"{role}_col"):
        entries.append(table.top[table.header_row][found[0]])
    widths = set(map(len, table.top[table.start :])) - {0}
    return widths != {1} and not any(entry in known for entry in entries)


def _column(table: Table, index: int) -> list[str]:
    return read_columns(table, [index])[index].ids().categories.tolist()


def _unquoted(line: str, known: Container[str]) -> str:
    """A column that is saved as CSV may have quotes, and a separator at the end of each line."""
    if not line.endswith(('"', ",", ";")) or line in known:
        return line
    quoted = _QUOTED.fullmatch(line := line.rstrip(",;").strip())
    return as_id(quoted[1].replace('""', '"') if quoted else line) or ""
