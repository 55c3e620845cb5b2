"""Tables that are in memory already, and files of typed columns."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import scipy.sparse as sp

from nlgcl_recbole import memory
from nlgcl_recbole.data.ids import is_several
from nlgcl_recbole.data.readers import columns
from nlgcl_recbole.data.readers.sources import TableSource, name_of
from nlgcl_recbole.data.readers.tables import Table, as_arrow, first_cell
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings.schema import TableSettings


class ParquetTable(Table):
    def __init__(self, name: str, content: Path | pa.Buffer) -> None:
        self.content, self.metadata = content, pyarrow.parquet.read_metadata(content)
        self.stored_names = self.metadata.schema.to_arrow_schema().names
        super().__init__(name, self.stored_names)

    def read(self, wanted: Sequence[int]) -> list[pa.ChunkedArray]:
        cells, names = self.metadata.num_rows * len(wanted), [self.stored_names[n] for n in wanted]
        memory.require(32 * cells, f"Reading {self.name}", "Use fewer rows.")
        with pyarrow.parquet.ParquetFile(self.content, metadata=self.metadata) as file:
            table = file.read(list(set(names)))
        return [as_arrow(table[name]) for name in names]

    def first_row(self) -> list[str]:
        with pyarrow.parquet.ParquetFile(self.content, buffer_size=1 << 16) as file:
            return [first_cell(cells) for cells in next(file.iter_batches(1), [])]


def feather_table(name: str, content: Path | pa.Buffer) -> Table:
    table = pyarrow.feather.read_table(content, memory_map=True)
    return Table(name, table.column_names, table.columns)


def matrix_file(path: Path) -> Table:
    try:
        matrix = sp.load_npz(path)
        if hasattr(matrix, "check_format"):
            matrix.check_format()
    except (ValueError, LookupError, TypeError, EOFError, BadZipFile):
        raise UserError(f"{path} is not a matrix that scipy.sparse.save_npz wrote.") from None
    return _matrix_table(str(path), matrix)


def _matrix_table(name: str, matrix: Any) -> Table:
    """Rows are users and columns are items, both counted from 0. A stored zero is no entry."""
    if matrix.ndim != 2:
        raise UserError(f"{name} must have a row for each user and a column for each item.")
    rows = sp.csr_array(matrix, copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    entries = rows.tocoo()
    cells = [pa.array(values) for values in (entries.row, entries.col, entries.data)]
    return Table(name, ["user", "item", "rating"], cells, "entry")


def _pandas_table(name: str, frame: pd.DataFrame) -> Table:
    """Its index counts among the columns, unless that only numbers the rows."""
    header, cells = list(map(str, frame.columns)), [column for _, column in frame.items()]
    if frame.index.names != [None] or not pd.api.types.is_integer_dtype(frame.index):
        for level, label in enumerate(frame.index.names):
            label = str(label or (f"level_{level}" if frame.index.nlevels > 1 else "index"))
            if label not in header:
                header.append(label)
                cells.append(frame.index.get_level_values(level))
    return Table(name, header, cells, numbers=frame.index)


def _listed(value: Any) -> list[Any]:
    """A set is sorted, since its order differs from process to process."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return list(value) if is_several(value) else [value]


def _dict_table(
    name: str, given: Mapping[Any, Any], roles: Sequence[str], settings: TableSettings
) -> Table:
    """Columns by name; or each user's item, items, or ratings by item."""
    if any(hasattr(value, "columns") for value in given.values()):
        raise UserError("A dict holds each user's items. Give a split as a tuple: (train, test).")
    if len(given) < 1000 and columns.names_all(list(map(str, given)), roles, settings):
        # `DataFrame.to_dict` gives each column as its cells by row.
        cells = [_listed(v.values() if isinstance(v, Mapping) else v) for v in given.values()]
        labels = {tuple(v) for v in given.values() if isinstance(v, Mapping)}
        if len(labels) > 1 or len(set(map(len, cells))) > 1:
            raise UserError(f"The columns of {name} must have the same rows.")
        return Table(name, list(map(str, given)), cells)
    if len(roles) == 1:
        return Table(name, roles, [list(given)])
    # A user with no item keeps a row, so as not to vanish from a history.
    items = [_listed(v) or [None] for v in given.values()]
    table = {
        "user": [user for user, own in zip(given, items, strict=True) for _ in own],
        "item": [item for own in items for item in own],
    }
    if any(isinstance(value, Mapping) for value in given.values()):
        if not all(isinstance(value, Mapping) for value in given.values()):
            raise UserError("In a dict, either every user's items have ratings, or none have.")
        table["rating"] = [rating for v in given.values() for rating in v.values() or [None]]
    return Table(name, list(table), list(table.values()), "pair")


def memory_table(source: TableSource, roles: Sequence[str], settings: TableSettings) -> Table:
    name = name_of(source)
    if sp.issparse(source):
        return _matrix_table(name, source)
    if isinstance(source, Mapping):
        return _dict_table(name, source, roles, settings)
    if isinstance(source, pd.Index):
        return _pandas_table(name, source.to_frame(index=False))
    if isinstance(source, pd.Series | pd.DataFrame):
        table = _pandas_table(name, pd.DataFrame(source))
        # The ids of a Series are its values, unless its index is named as the ids.
        is_list = source.ndim == len(roles) == 1
        if is_list and not columns.names_all(table.header, roles, settings):
            return Table(name, roles, [source])
        return table
    try:
        source = source.collect() if hasattr(type(source), "sink_ipc") else source
        # Polars' own conversion avoids string views, which few of Arrow's functions take.
        source = source.to_arrow() if hasattr(type(source), "to_arrow") else source
        is_column = isinstance(source, pa.Array | pa.ChunkedArray)
        whole = pa.table({"id": source} if is_column else source)
    except MemoryError:
        raise
    except Exception as error:  # Each library has errors of its own.
        raise UserError(f"Cannot read {name} as a table: {error}") from None
    return Table(name, whole.column_names, whole.columns)
