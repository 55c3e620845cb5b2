"""Which of the top rows of a text file or a sheet is the header, and whether there is one."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from nlgcl_recbole.data.ids import MISSING_WORDS
from nlgcl_recbole.data.readers import columns
from nlgcl_recbole.data.readers.tables import Table
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings.schema import TableSettings

TOP_ROWS = 50
Row: TypeAlias = Sequence[str]
_BLANK, _WORD, _HAS_DIGIT, _NUMBER = range(4)


def _shape(row: Row) -> tuple[int, ...]:
    def kind(cell: str) -> int:
        if re.fullmatch(r"[-+]?\d+([.,]\d*)?", cell):
            return _NUMBER
        return _HAS_DIGIT if re.search(r"\d", cell) else _WORD if cell else _BLANK

    return tuple(kind(cell.strip()[:100]) for cell in row)


def header_row(rows: Sequence[Row], roles: Sequence[str], settings: TableSettings) -> int:
    """The first of the top rows that names most of the `roles`; or else the first full row."""

    def merit(row: Row) -> tuple[int, ...]:
        found = [places for role in roles if (places := columns.candidates(row, role, settings))]
        # `user_id` is surer than `User`, which a title may hold too.
        sure = sum(columns.folded(row[places[0]]).endswith("id") for places in found)
        # A name that still holds a separator was split at the wrong one.
        stray = sum(bool(re.search("[,;|]", row[places[0]])) for places in found)
        return len(found), min(sum(1 for cell in row if cell.strip()), 2), sure, -stray

    return max(range(len(rows)), key=lambda index: merit(rows[index]))


def refuse_lost_rows(
    name: str, top: Sequence[Row], start: int, end: int, ids: Sequence[int]
) -> None:
    """Neither a title nor the header, on the lines `start:end`, may look like the data."""
    above, header = top[:start], top[start]
    below = [row for row in top[end:] if len(row) == len(header) and row != header]
    shapes, own = {shape for row in below if any(shape := _shape(row))}, _shape(header)
    is_value = any(
        own[n] == _NUMBER or (own[n] == _HAS_DIGIT and any(row[n] == header[n] for row in below))
        for n in ids
    )
    # pandas numbers the columns that have no names.
    is_numbered = len(header) > 2 and list(header) == [str(n) for n in range(len(header))]
    lost = [header] if is_value and own in shapes and not is_numbered else []
    for place, row in enumerate(above):
        # Words alone are a title where an empty row sets them off.
        is_set_off = not all(any(_shape(later)) for later in above[place:])
        if _shape(row) in shapes and not (is_set_off and max(_shape(row)) <= _WORD):
            lost.insert(0, row)
            break
    if lost:
        raise UserError(
            f"{name}: the row {columns.listing(lost[0])} looks like data, not like a title or a "
            f"header. {columns.NO_HEADER} If it is not data, delete or rename it."
        )


def is_unknown_header(row: Row, below: Sequence[Row]) -> bool:
    """Whether the first row of a file that `--columns` names holds words over numbers."""
    shapes = [shape for other in below if len(other) == len(row) and any(shape := _shape(other))]
    if not shapes or _NUMBER in _shape(row):
        return False
    evidence = sum(
        min(kinds) - _WORD
        for cell, kind, *kinds in zip(row, _shape(row), *shapes, strict=True)
        if kind == _WORD and cell.strip().lower() not in MISSING_WORDS and min(kinds) > _WORD
    )
    # One column of numbers is enough, or two of cells with digits.
    return evidence >= 2


def continues(table: Table, other: Table) -> bool:
    """Whether the header of `other` looks like one more row of `table`."""
    shape = _shape(other.header)
    return max(shape) > _WORD and shape == _shape(table.first_row())


def stated_columns(header: Row, roles: Sequence[str], settings: TableSettings) -> list[str] | None:
    """`--columns`. Those of a run's own table apply only to a file that names none itself."""
    if settings.insists_on("columns") or not columns.names_all(header, roles, settings):
        return settings.columns
    return None


def refuse_unlike(folder: Path, tables: Sequence[Table]) -> None:
    """A folder may hold several logs. One log at most gains columns, and its files are numbered."""
    layouts = [(frozenset(map(columns.folded, table.header)), table) for table in tables]
    most, widest = max(layouts, key=lambda layout: len(layout[0]), default=(frozenset(), None))
    numbered = {n for n, table in layouts if re.search(r"\d", table.name.removeprefix(str(folder)))}
    for names, table in layouts:
        is_alike = names == most or (names < most and {names, most} <= numbered)
        # Where there is no header, the first row differs from file to file, and is refused later.
        if widest and not is_alike and _NUMBER not in _shape(table.header):
            raise UserError(
                f"{table.name} has the columns {columns.listing(table.header)}, and "
                f"{widest.name} has {columns.listing(widest.header)}. Give the files to read by "
                "name or by a glob, with a --data for each."
            )


def wrong_width(name: str, row: Row, names: Sequence[str]) -> UserError:
    return UserError(
        f"{name}: --columns names {len(names)} columns, and the table has {len(row)}: "
        f"{columns.listing(row)}. Name each one, with _ for one to pass over. If the row is "
        "split wrongly, give --field_separator."
    )
