"""Between users' own ids and rows of the tables."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

Ids = Iterable[Any] | str | int


def as_text(ids: Ids) -> list[str]:
    """One id or several, without repeats. The number 7 stands for the id `7`."""
    if isinstance(ids, str) or not isinstance(ids, Iterable):
        return [str(ids)]
    if isinstance(ids, pd.DataFrame):
        raise TypeError("Give ids as a list or a Series, not as a DataFrame.")
    return list(dict.fromkeys(map(str, ids)))


class IdMap:
    """Row 0 is padding, and stands for any unknown id."""

    def __init__(self, ids: Sequence[str]) -> None:
        self.ids = ids

    @cached_property
    def row_of(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.ids, 1)}

    @cached_property
    def by_row(self) -> np.ndarray:
        return np.array(["", *self.ids], object)

    @cached_property
    def arrow_by_row(self) -> pa.Array:
        return pa.array(self.by_row, pa.string())

    def rows(self, ids: Iterable[str]) -> np.ndarray:
        row_of = self.row_of
        return np.array([row_of.get(name, 0) for name in ids], np.int64)

    def rows_of_column(self, column: pd.Series) -> np.ndarray:
        return self.rows(column.cat.categories.tolist())[column.cat.codes]
