"""The sheets of a workbook."""

import re
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import pyarrow as pa

from nlgcl_recbole.data.readers import columns, headers
from nlgcl_recbole.data.readers.sources import PART_WORDS
from nlgcl_recbole.data.readers.tables import ArrowTable, EmptyTable, Table, as_text
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings.schema import TableSettings

# The titles of sheets that are not simply more of the same rows.
_APART = re.compile("|".join(["returns?|refunds?|cancel.*", *PART_WORDS.values()]), re.IGNORECASE)


class Sheet(Table):
    def __init__(
        self, name: str, rows: list[list[Any]], roles: Sequence[str], settings: TableSettings
    ) -> None:
        self.name, self.rows = name, rows
        top = [
            [cell or "" for cell in as_text(row).to_pylist()] for row in rows[: headers.TOP_ROWS]
        ]
        # The columns that are in use: a table need not begin in the corner.
        self.filled = [n for n in range(len(top[0])) if any(row[n] != "" for row in rows)]
        self.top = top = [[row[n] for n in self.filled] for row in top]
        row = headers.header_row(top, roles, settings)
        self.header, self.start = top[row], row + 1
        names = headers.stated_columns(self.header, roles, settings)
        if names and len(names) == len(self.header):
            is_header = columns.names_all(self.header, roles, settings)
            if not (is_header or headers.is_unknown_header(self.header, top[row + 1 :])):
                self.start = 0
            self.header = names

    def read(self, wanted: Sequence[int]) -> list[pa.ChunkedArray]:
        if self.start:
            headers.refuse_lost_rows(self.name, self.top, self.start - 1, self.start, wanted[:2])
        rows = self.rows[self.start :]
        return [as_text([row[self.filled[index]] for row in rows]) for index in wanted]

    def first_row(self) -> list[str]:
        return next(filter(any, self.top[self.start :]), [])

    def place(self, row: int) -> str:
        return f"{self.name}, row {self.start + row + 1}"

    def lines(self) -> Table | None:
        if len(self.filled) > 1:
            return None
        cells = as_text([row[self.filled[0]] for row in self.rows])
        return ArrowTable(self.name, pa.table({"id": cells}))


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
    titles = [word for title in fitting for word in re.findall("[A-Za-z]+", title)]
    is_apart = len(fitting) > 1 and any(map(_APART.fullmatch, titles))
    if (len(layouts) > 1 or is_apart) and len(roles) > 1:
        raise UserError(
            f"{name}: the sheets {columns.listing(fitting)} hold users and items, but differ in "
            "their columns or in kind. Choose with --sheet NAME, or join several with --sheet "
            "NAME,NAME."
        )
    first = next(iter(fitting.values()))
    if others := [title for title in sheets if title not in fitting]:
        if more := [title for title in others if headers.continues(first, sheets[title])]:
            raise UserError(
                f"{name}: the sheet {more[0]!r} looks like more rows with no header. Name the "
                "columns with --columns to read it too, or choose sheets with --sheet."
            )
        first.notes = (f"Sheets not used: {columns.listing(others)}",)
    return list(fitting.values())
