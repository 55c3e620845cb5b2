"""The sheets of a workbook."""

import re
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import pyarrow as pa

from nlgcl_recbole.data.readers import columns
from nlgcl_recbole.data.readers.headers import TOP_ROWS, WORD, Grid, shape
from nlgcl_recbole.data.readers.sources import PART_WORDS
from nlgcl_recbole.data.readers.tables import EmptyTable, Table, as_text
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings.schema import TableSettings

# The titles of sheets that are not simply more of the same rows.
_APART = re.compile("|".join(["returns?|refunds?|cancel.*", *PART_WORDS.values()]), re.IGNORECASE)


class Sheet(Grid):
    def __init__(
        self, name: str, rows: list[list[Any]], roles: Sequence[str], settings: TableSettings
    ) -> None:
        self.rows = rows
        # The columns that are in use: a table need not begin in the corner.
        self.filled = [n for n in range(len(rows[0])) if any(row[n] != "" for row in rows)]
        top = [as_text([row[n] for n in self.filled]).fill_null("") for row in rows[:TOP_ROWS]]
        super().__init__(name, [row.to_pylist() for row in top], roles, settings)
        self.numbers = range(self.start + 1, len(rows) + 1)

    def whole_column(self, index: int) -> list[Any]:
        return [row[self.filled[index]] for row in self.rows]

    def read(self, wanted: Sequence[int]) -> list[pa.ChunkedArray]:
        self.refuse_lost_rows(wanted[:2])
        return [as_text(self.whole_column(index)[self.start :]) for index in wanted]


def _contents(name: str, content: Path | BytesIO, chosen: str | None) -> dict[str, list[list[Any]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_object(content)
        titles = book.sheet_names
        wanted = titles if chosen is None else [chosen] if chosen in titles else chosen.split(",")
        if not set(wanted) <= set(titles):
            raise UserError(
                f"{name} has no sheet {chosen!r} (--sheet). It has {columns.listing(titles)}."
            )
        return {
            title: book.get_sheet_by_name(title, load_merged_cells=False).to_python(False)
            for title in wanted
        }
    except CalamineError as error:
        raise UserError(f"Cannot read {name}: {error}") from None


def open_sheets(
    name: str, content: Path | BytesIO, roles: Sequence[str], settings: TableSettings
) -> list[Table]:
    """Those that `--sheet` names, or else all that have the columns."""
    sheets = {
        title: Sheet(f"{name} (sheet {title})", rows, roles, settings)
        for title, rows in _contents(name, content, settings.sheet).items()
        if any(cell != "" for row in rows for cell in row)
    }
    if not sheets:
        raise EmptyTable(f"{name} is empty.")
    fitting = {
        title: sheet
        for title, sheet in sheets.items()
        if columns.names_all(sheet.header, roles, settings) or len(roles) == len(sheet.header) == 1
    }
    if settings.sheet is not None or not fitting:
        return list(sheets.values())
    layouts = {frozenset(map(columns.folded, sheet.header)) for sheet in fitting.values()}
    is_apart = any(map(_APART.fullmatch, re.findall("[A-Za-z]+", " ".join(fitting))))
    if len(roles) > 1 and len(fitting) > 1 and (len(layouts) > 1 or is_apart):
        raise UserError(
            f"{name}: the sheets {columns.listing(fitting)} hold users and items, but differ in "
            "their columns or in kind. Choose with --sheet NAME, or join several with --sheet "
            "NAME,NAME."
        )
    first = next(iter(fitting.values()))
    others = {title: shape(sheet.header) for title, sheet in sheets.items() if title not in fitting}
    for title, kinds in others.items():
        if max(kinds) > WORD and kinds == shape(first.first_row()):
            raise UserError(
                f"{name}: the sheet {title!r} looks like more rows with no header. Name the "
                "columns with --columns to read it too, or choose sheets with --sheet."
            )
    if others:
        first.notes += (f"Sheets not used: {columns.listing(others)}",)
    return list(fitting.values())
