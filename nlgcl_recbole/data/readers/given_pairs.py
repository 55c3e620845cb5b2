"""Pairs that are asked about, not learnt from: every row stays, and only its ids are read."""

from collections.abc import Sequence

import pandas as pd

from nlgcl_recbole.data.readers import columns
from nlgcl_recbole.data.readers.cells import read_columns
from nlgcl_recbole.data.readers.formats import Opener, reading
from nlgcl_recbole.data.readers.rows import joined
from nlgcl_recbole.data.readers.sources import TableSource, refuse_unused_sheet
from nlgcl_recbole.data.readers.tables import Table
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings.schema import TableSettings

_IDS = ("user", "item")


def read_given_pairs(sources: Sequence[TableSource], settings: TableSettings) -> pd.DataFrame:
    """The columns `user` and `item`, as categories. An empty id is a missing value."""
    opener = Opener(_IDS, settings)
    frames = [_ids(table, settings) for table in opener.open(sources)]
    if settings.insists_on("sheet"):
        refuse_unused_sheet(settings.sheet, opener.has_workbook)
    return joined(frames)


def _ids(table: Table, settings: TableSettings) -> pd.DataFrame:
    places = {role: columns.require(table, role, settings) for role in _IDS}
    if places["user"] == places["item"]:
        raise UserError(f"{table.name}: --user_col and --item_col name the same column.")
    with reading(table.name):
        read = read_columns(table, places.values())
        return pd.DataFrame({role: read[n].ids() for role, n in places.items()}, copy=False)
