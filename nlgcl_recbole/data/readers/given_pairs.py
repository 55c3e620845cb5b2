"""Pairs that are asked about, not learnt from: every row stays, and only its ids are read."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from nlgcl_recbole.data.ids import as_id
from nlgcl_recbole.data.readers import columns
from nlgcl_recbole.data.readers.cells import read_columns
from nlgcl_recbole.data.readers.formats import Opener, reading
from nlgcl_recbole.data.readers.rows import joined
from nlgcl_recbole.data.readers.sources import TableSource, refuse_unused_sheet
from nlgcl_recbole.data.readers.tables import Stack, Table
from nlgcl_recbole.settings.schema import TableSettings

_IDS = ("user", "item")
_FEW = 1000


def read_given_pairs(sources: Sequence[TableSource], settings: TableSettings) -> pd.DataFrame:
    """The columns `user` and `item`, as categories. An empty id is a missing value."""
    opener = Opener(_IDS, settings)
    frames = [_ids(table, settings) for table in opener.open(sources)]
    if settings.insists_on("sheet"):
        refuse_unused_sheet(settings.sheet, opener.has_workbook)
    return joined(frames)


def _few_ids(cells: list[object]) -> pd.Categorical:
    """For one request's ids, compiling the patterns of `Column.ids` takes longer than scoring."""
    codes, ids = pd.factorize(np.array([as_id(cell) for cell in cells], object))
    names = pd.Index(pa.array(ids, pa.large_string()).to_pandas())
    return pd.Categorical.from_codes(codes, names, validate=False)


def _ids(table: Table, settings: TableSettings) -> pd.DataFrame:
    # A stack has the columns that the names of folders hold, too.
    stack = Stack([table])
    places = columns.require_ids(stack, settings)
    is_in_memory = type(table) is Table and not table.partition
    with reading(table.name):
        if is_in_memory and all(type(c) is list and len(c) <= _FEW for c in table.columns):
            return pd.DataFrame({role: _few_ids(table.columns[n]) for role, n in places.items()})
        read = read_columns(stack, places.values())
        return pd.DataFrame({role: read[n].ids() for role, n in places.items()}, copy=False)
