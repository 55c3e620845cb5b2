"""Between users' own ids and rows of the tables."""

import csv
import os
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp

from nlgcl_recbole.data.pairs import binary_matrix
from nlgcl_recbole.host.errors import UserError

Ids = Iterable[Any] | str | int | Path
_FILE_NAME = re.compile(r"[^,]+\.(txt|csv|tsv|parquet|xlsx|jsonl?)(\.(gz|bz2|xz|zip))?", re.I)


def as_text(ids: Ids) -> list[str]:
    """One id or several, without repeats. The numbers 7 and 7.0 stand for the id `7`."""
    if isinstance(ids, pd.DataFrame):
        raise UserError("Give ids as a list or a Series, not as a DataFrame.")
    listed = [ids] if isinstance(ids, str) or not isinstance(ids, Iterable) else ids
    text = (
        str(i).removesuffix(".0") if isinstance(i, float | np.floating) else str(i) for i in listed
    )
    return list(dict.fromkeys(text))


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

    def understand(self, ids: Ids) -> list[str] | Path:
        """Text that is not a known id is a file of ids, or else a row of CSV."""
        if isinstance(ids, Path):
            return ids
        if not isinstance(ids, str) or ids in self.row_of:
            return as_text(ids)
        if _FILE_NAME.fullmatch(ids) or os.path.isfile(ids):  # noqa: PTH113 (Path raises if long)
            return Path(ids)
        cells = next(csv.reader(ids.splitlines(), skipinitialspace=True), [])
        if not any(cells):
            raise UserError("The list of ids is empty.")
        return as_text(filter(None, cells))

    def rows(self, ids: Iterable[str]) -> np.ndarray:
        row_of = self.row_of
        return np.array([row_of.get(name, 0) for name in ids], np.int64)

    def rows_of_column(self, column: pd.Series) -> np.ndarray:
        return self.rows(column.cat.categories.tolist())[column.cat.codes]


def pairs_by_id(table: pd.DataFrame, users: IdMap, items: IdMap) -> sp.csr_array:
    """The pairs of a table whose user and item are both known."""
    rows, columns = users.rows_of_column(table["user"]), items.rows_of_column(table["item"])
    known = (rows > 0) & (columns > 0)
    return binary_matrix(rows[known], columns[known], (len(users.ids) + 1, len(items.ids) + 1))
