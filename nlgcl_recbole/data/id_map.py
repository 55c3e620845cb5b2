"""Between users' own ids and rows of the tables."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp

from nlgcl_recbole.data.ids import as_id
from nlgcl_recbole.data.pairs import binary_matrix


class IdMap:
    """Row 0 is padding, and stands for any unknown id.

    Ids are looked up as `as_id` gives them, or exactly as they are stored.
    """

    def __init__(self, ids: Sequence[str]) -> None:
        self.ids = ids

    @cached_property
    def row_of(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.ids, 1)}

    @cached_property
    def characters(self) -> set[str]:
        return set("".join(self.ids))

    @cached_property
    def by_row(self) -> np.ndarray:
        return np.array(["", *self.ids], object)

    @cached_property
    def arrow_by_row(self) -> pa.Array:
        return pa.array(self.by_row, pa.string())

    @cached_property
    def _respelled(self) -> dict[str | None, list[int]]:
        """A stored run may hold `7.0` or `7 `, where a table is now read as `7`."""
        from nlgcl_recbole.data.readers.cells import respelled

        rows = defaultdict(list)
        for place, name in respelled(pa.array(self.ids, pa.large_string())).items():
            rows[name].append(place + 1)
        return dict(rows)

    @cached_property
    def _row_of_plain(self) -> dict[str | None, int]:
        return {name: rows[0] for name, rows in self._respelled.items()}

    def row(self, name: str) -> int:
        return self.row_of.get(name) or self._row_of_plain.get(name, 0)

    def rows(self, ids: Iterable[str]) -> np.ndarray:
        exact = self.row_of.get
        return np.array([exact(name) or self._row_of_plain.get(name, 0) for name in ids], np.int64)

    def as_stored(self, ids: Sequence[str]) -> Sequence[str]:
        """Each of `ids` in the spelling that is held here, if one is."""
        if not self._respelled:
            return ids
        return [self.ids[row - 1] if (row := self.row(name)) else name for name in ids]

    def marked(self, ids: Sequence[str]) -> np.ndarray:
        """For each row, whether it is one of `ids` in any spelling."""
        is_marked = np.zeros(len(self.ids) + 1, bool)
        is_marked[self.rows(ids)] = True
        for name in map(as_id, ids if self._respelled else ()):
            is_marked[[self.row_of.get(name or "", 0), *self._respelled.get(name, ())]] = True
        is_marked[0] = False
        return is_marked

    def rows_of_column(self, column: pd.Series) -> np.ndarray:
        return self.rows(column.cat.categories.tolist())[column.cat.codes]


def pairs_by_id(table: pd.DataFrame, users: IdMap, items: IdMap) -> sp.csr_array:
    """The pairs of a table whose user and item are both known."""
    rows, columns = users.rows_of_column(table["user"]), items.rows_of_column(table["item"])
    known = (rows > 0) & (columns > 0)
    return binary_matrix(rows[known], columns[known], (len(users.ids) + 1, len(items.ids) + 1))
