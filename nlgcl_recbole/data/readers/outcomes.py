"""The rows that say no, and the columns that may say so under a name that does not settle it."""

import re
from collections.abc import Container

import numpy as np

from nlgcl_recbole.data.readers import columns
from nlgcl_recbole.data.readers.cells import Column, matches
from nlgcl_recbole.data.readers.tables import NESTED, Table
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings.schema import TableSettings


def says_no(column: Column, settings: TableSettings) -> np.ndarray | None:
    """`None` where the values show that the column is no outcome, whatever its name."""
    chosen, name = settings.label_col, column.name
    is_vague = chosen is None and columns.is_a(name, "vague")
    is_words = column.holds_text().sum() > np.isfinite(column.loose_numbers).sum()
    if chosen is None and is_words:
        # Dates and lists are no outcome, and many words are categories. Two may be yes and no.
        is_other = matches(column.words, rf"\d\D+\d|^{NESTED}$").any()
        if is_other or (is_vague and len(column.words) > 2):
            return None
    advice = "Write it as 0 and 1, or ignore it with --label_col none."
    values = column.numbers(f" {advice}")
    if is_vague and (values > 1).any():
        if (values <= 0).any():
            raise UserError(
                f"{column.table.name}: {name} is not a 0/1 column. Give --label_col "
                f"{name!r} to drop its rows of zero or less, or --label_col none to keep them."
            )
        return None
    is_count = columns.folded(name).endswith(("s", "count"))
    if chosen is None and not is_count and _values_are(values, {1, 2}):
        raise UserError(f"{column.table.name}: {name} is 1 or 2, and either may be no. {advice}")
    # A setting that is carried over from a run may name a column that this table lacks.
    if chosen and chosen.startswith(columns.NOT) and columns.is_chosen(name, "label", settings):
        return values > 0
    return ~(values > 0)


def _values_are(values: np.ndarray, *options: set[int]) -> bool:
    present = values[~np.isnan(values)]
    ends = {present.min(), present.max()} if len(present) else set()
    return ends in options and bool(np.isin(present, list(ends)).all())


def doubtful_columns(table: Table, role: str, used: Container[int]) -> list[int]:
    """Those with a word of a `label` or a `quantity` in their names."""
    unused = ((n, name) for n, name in enumerate(table.header) if n not in used)
    found = [n for n, name in unused if columns.hints_at(name, role)]
    # The first cell shows most columns, such as `watch_time`, to hold no yes or no.
    first = dict(enumerate(table.first_row())) if found and role == "label" else {}
    return [index for index in found if not re.search("[2-9]|.{20}", first.get(index, ""))]


def refuse_doubtful_outcome(column: Column, label: Column | None) -> None:
    """Ask about a column of yes and no, unless it says what the outcome `label` does."""
    name, advice = column.name, ""
    if not _values_are(column.loose_numbers, {0, 1}, {-1, 1}):
        return
    if label:
        agrees = (column.loose_numbers > 0) == (label.loose_numbers > 0)
        if agrees.all() or not agrees.any() or columns.is_a(name, "reaction"):
            return
        advice = f"--label_col {label.name!r} to go by that column alone, "
    raise UserError(
        f"{column.table.name}: {name} says yes or no, and may be an outcome. Give {advice}"
        f"--label_col {name!r} to keep the rows that say yes, --label_col "
        f"{columns.NOT + name!r} to keep those that say no, or --label_col none to keep all."
    )


def refuse_doubtful_quantity(column: Column) -> None:
    if (negative := column.is_negative()).any() and not negative.all():
        raise UserError(
            f"{column.table.name}: {column.name} is negative in some rows, which may be returns. "
            f"Give --quantity_col {column.name!r} to drop them, or --quantity_col none to keep all."
        )
