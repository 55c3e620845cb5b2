"""Which of the top rows of a text file or a sheet is the header, and whether there is one."""

import re
from collections.abc import Sequence
from typing import TypeAlias

from nlgcl_recbole.data.ids import MISSING_WORDS
from nlgcl_recbole.data.readers import columns
from nlgcl_recbole.data.readers.tables import Table
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings.schema import TableSettings

TOP_ROWS = 50
COMMENT = re.compile(r"[#%]+(\s|$)|%%")
Row: TypeAlias = Sequence[str]
BLANK, WORD, HAS_DIGIT, NUMBER = range(4)


def shape(row: Row) -> tuple[int, ...]:
    """The kind of each cell. The rows of one table tend to have one shape."""

    def kind(cell: str) -> int:
        if re.fullmatch(r"[-+]?\d+([.,]\d*)?", cell):
            return NUMBER
        return HAS_DIGIT if re.search(r"\d", cell) else WORD if cell else BLANK

    return tuple(kind(cell.strip()[:100]) for cell in row)


def merit(row: Row, roles: Sequence[str], settings: TableSettings) -> tuple[int, ...]:
    """The best header names most of the `roles`; or else it is at least a full row."""
    names = [row[found[0]] for role in roles if (found := columns.candidates(row, role, settings))]
    # `user_id` is surer than `User`, which a title may hold too.
    sure = sum(columns.folded(name).endswith("id") for name in names)
    # A name that still holds a separator was split at the wrong one.
    stray = sum(bool(re.search("[,;|]", name)) for name in names)
    return len(names), min(sum(1 for cell in row if cell.strip()), 2), sure, -stray


class Grid(Table):
    """A text file or a sheet. Its data begins at the row `start`, below any title and header."""

    def __init__(
        self, name: str, top: Sequence[Row], roles: Sequence[str], settings: TableSettings
    ) -> None:
        best = max(range(len(top)), key=lambda index: merit(top[index], roles, settings))
        super().__init__(name, top[best])
        self.top, self.start = top, best + 1
        self.header_row: int | None = best
        names, is_named = settings.columns or [], columns.names_all(self.header, roles, settings)
        # The `--columns` of a run's own table apply only to a file that names none itself.
        if len(names) < 2 or (is_named and not settings.insists_on("columns")):
            return
        if is_named and len(names) == len(self.header):
            self.header = names
        else:
            self._name_columns(names, len(roles))

    def _name_columns(self, names: list[str], ids: int) -> None:
        """`--columns`. The file may have a header all the same, and comments or a title."""
        body = [
            index
            for index, row in enumerate(self.top)
            if len(row) > 1 and sum(map(bool, row)) >= ids and not COMMENT.match(row[0])
        ]
        first, *below = [self.top[index] for index in body] or [[]]
        # Lines may end in a separator.
        spare = (cell for row in (first, *below) for cell in row[len(names) : len(first)])
        if len(first) < len(names) or "".join(spare).strip():
            return
        self.header = names + [""] * (len(first) - len(names))
        self.header_row, self.start = None, body[0]
        if _is_words_over_numbers(first, below):
            self.header_row, self.start = body[0], body[0] + 1
        if passed := [" ".join(row).strip() for row in self.top[: self.start] if any(row)]:
            self.notes = (f"Passed over at the top of {self.name}: {columns.listing(passed)}",)

    def first_row(self) -> list[str]:
        rows = (row for row in self.top[self.start :] if len(row) == len(self.header))
        return list(next(filter(any, rows), []))

    def refuse_lost_rows(self, ids: Sequence[int]) -> None:
        """Neither a title nor the header may look like the data. `ids` are the columns of ids."""
        if self.header_row is None:
            return
        above, header = self.top[: self.header_row], self.top[self.header_row]
        below = [row for row in self.top[self.start :] if len(row) == len(header) and row != header]
        shapes, own = set(filter(any, map(shape, below))), shape(header)
        lost = [
            row
            for place, row in enumerate(above)
            # Words alone are a title where an empty row sets them off.
            if shape(row) in shapes and (max(shape(row)) > WORD or all(map(any, above[place:])))
        ]
        holds_id = any(
            own[n] == NUMBER or (own[n] == HAS_DIGIT and any(row[n] == header[n] for row in below))
            for n in ids
        )
        # pandas numbers the columns that have no names.
        is_numbered = len(header) > 2 and list(header) == [str(n) for n in range(len(header))]
        if lost or (holds_id and own in shapes and not is_numbered):
            raise UserError(
                f"{self.name}: the row {columns.listing([*lost, header][0])} looks like data, not "
                f"like a title or a header. {columns.NO_HEADER} If it is not data, delete or "
                "rename it."
            )


def _is_words_over_numbers(row: Row, below: Sequence[Row]) -> bool:
    """One column of numbers shows that the row is a header, and so do two of cells with digits."""
    shapes = [shape(other) for other in below if len(other) == len(row)]
    if not shapes or NUMBER in shape(row):
        return False
    evidence = sum(
        min(kinds) - WORD
        for cell, kind, *kinds in zip(row, shape(row), *shapes, strict=True)
        if kind == WORD and cell.strip().lower() not in MISSING_WORDS and min(kinds) > WORD
    )
    return evidence >= 2
