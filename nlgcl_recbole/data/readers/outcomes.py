"""The rows that say no, and the columns that may say so under a name that does not settle it."""

import re
from collections.abc import Container

import numpy as np

from nlgcl_recbole.data.readers import columns
from nlgcl_recbole.data.readers.cells import Column, matches
from nlgcl_recbole.data.readers.tables import Table
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings.schema import TableSettings


def says_no(column: Column, settings: TableSettings) -> np.ndarray | None:
    """`None` where the values show that the column is no outcome, whatever its name."""
    chosen, name = settings.label_col, column.name
    is_vague = column.is_optional = chosen is None and columns.is_a(name, "vague")
    if chosen is None and (column.is_nested or _is_mostly_words(column)):
        if column.is_nested or matches(column.words()[1], r"\d\D+\d").any():
            return None
        # Many words are categories. Two say yes and no, in words unknown here.
        if is_vague and len(column.cells.unique()) > 2:
            return None
    advice = "Write it as 0 and 1, or ignore it with --label_col none."
    values = column.numbers(advice=f" {advice}")
    assert values is not None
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
    bare = columns.chosen_name(settings, "label")
    # A setting that is carried over from a run may name a column that this table lacks.
    is_turned = bare and bare != chosen and columns.named([name], bare)
    return values > 0 if is_turned else ~(values > 0)


def _is_mostly_words(column: Column) -> bool:
    if (values := column.numbers(strict=False)) is None:
        return True
    if not (column.is_text and (unknown := np.isnan(values)).any()):
        return False
    codes, text = column.words()
    return bool((unknown & matches(text, ".")[codes]).sum() > (~unknown).sum())


def _values_are(values: np.ndarray, *options: set[int]) -> bool:
    present = values[~np.isnan(values)]
    ends = {present.min(), present.max()} if len(present) else set()
    return ends in options and bool(np.isin(present, list(ends)).all())


def doubtful_columns(
    table: Table, role: str, settings: TableSettings, used: Container[int]
) -> list[int]:
    """Those with a word of a `label` or a `quantity` in their names, if no flag has chosen."""
    if getattr(settings, f"{role}_col") is not None:
        return []
    found = [n for n, name in enumerate(table.header) if columns.hints_at(name, role)]
    found = [index for index in found if index not in used]
    if not found or role != "label":
        return found
    # The first cell shows most columns, such as `watch_time`, to hold no yes or no.
    first = dict(enumerate(table.first_row()))
    return [index for index in found if not re.search("[2-9]|.{20}", first.get(index, ""))]


def refuse_doubt(column: Column, role: str) -> None:
    """Ask, if taking the column for the `role` would drop some rows and keep others."""
    column.is_optional, name = True, column.name
    if column.is_nested:
        return
    if role == "quantity":
        if (negative := column.is_negative()).any() and not negative.all():
            raise UserError(
                f"{column.table.name}: {name} is negative in some rows, which may be returns. Give "
                f"--quantity_col {name!r} to drop them, or --quantity_col none to keep them."
            )
    elif (values := column.numbers(strict=False)) is not None and _values_are(
        values, {0, 1}, {-1, 1}
    ):
        raise UserError(
            f"{column.table.name}: {name} says yes or no, and may be an outcome. Give --label_col "
            f"{name!r} to keep the rows that say yes, --label_col {columns.NOT + name!r} to keep "
            "those that say no, or --label_col none to keep all."
        )
