"""How much each row counts, by a column of amounts and by its kind of event."""

from collections.abc import Container, Mapping

import numpy as np
import pandas as pd

from nlgcl_recbole.data.readers import columns
from nlgcl_recbole.data.readers.cells import Column, matches
from nlgcl_recbole.data.readers.tables import Table
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings.schema import TableSettings

# A column with more values than this does not hold kinds, whatever its name.
_MOST_KINDS = 30
# Times a kind's weight, it still fits a float32.
_LARGEST = 1e18


def places(table: Table, settings: TableSettings, ids: Container[int]) -> dict[str, int]:
    """The `weight` and `event` columns. One that only has a usual name is never asked about."""
    found = {"weight": columns.find(table, "weight", settings) if settings.weight_col else None}
    if settings.insists_on("event_weights"):
        found["event"] = columns.require(table, "event", settings)
    elif settings.event_col:
        found["event"] = columns.find(table, "event", settings)
    else:
        named = columns.candidates(table.header, "event", settings)
        found["event"] = next((index for index in named if index not in ids), None)
    if found["weight"] in ids:
        raise UserError(f"{table.name}: --weight_col names a column of ids.")
    return {role: index for role, index in found.items() if index is not None}


def _kinds(column: Column) -> pd.Series:
    """Of each distinct value. A data frame's `1.0` is the kind `1`."""
    return column.words.to_pandas().str.lower().str.replace(r"^(\d+)\.0+$", r"\1", regex=True)


def kind_counts(column: Column, are_weighed: bool) -> list[str]:
    """A line to print, where there are several kinds."""
    if len(column.words) > _MOST_KINDS and not are_weighed:
        return []
    counts = pd.Series(np.bincount(column.codes, minlength=len(column.words)))
    counts = counts.groupby(_kinds(column)).sum().sort_values(ascending=False, kind="stable")
    said = ", ".join(f"{n:,} {columns.shown(kind)}" for kind, n in counts[:_MOST_KINDS].items())
    advice = "" if are_weighed else ". All count alike, unless --event_weights weighs them"
    return [f"Kinds of {column.name}: {said}{advice}"] * (len(counts) > 1)


def of_kinds(column: Column, weights: Mapping[str, float], kept: np.ndarray) -> np.ndarray:
    column.refuse_unreadable()
    found = _kinds(column).map(weights).to_numpy(float, na_value=np.nan)[column.codes]
    why = f"is not in --event_weights, which has {columns.listing(weights)}. Give 0 to drop a kind."
    _refuse(column, np.isnan(found), kept, why)
    return found


def of_amounts(column: Column, kept: np.ndarray) -> np.ndarray:
    """A row that is not `kept` may hold anything."""
    amounts = column.loose_numbers
    is_sound = (amounts >= 0) & (amounts <= _LARGEST)
    _refuse(column, ~is_sound, kept, "is no weight: write a number that is 0 or more.")
    if column.is_text:
        # Beside `40` or `2,5`, and with no `0.25` or `1500`, a point may mark thousands.
        is_grouped = matches(column.words, r"^[1-9]\d{0,2}\.\d{3}$")
        others = column.words.filter(~is_grouped)
        if matches(others, r"\d").any() and not matches(others, r"\.|^\d{4}").any():
            why = "may have a decimal point or a thousands mark. Write it as 1500, or as 1.5000."
            _refuse(column, is_grouped[column.codes], kept, why)
    return amounts


def _refuse(column: Column, is_bad: np.ndarray, kept: np.ndarray, why: str) -> None:
    if is_bad[kept].any():
        column = column.only(kept)
        column.refuse(np.bincount(column.codes, is_bad[kept]) > 0, why)
