"""Tables that are in memory already, and files of typed columns."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pandas as pd
import pyarrow as pa
import scipy.sparse as sp

from nlgcl_recbole import memory
from nlgcl_recbole.data.ids import is_several
from nlgcl_recbole.data.readers import columns
from nlgcl_recbole.data.readers.sources import TableSource, name_of
from nlgcl_recbole.data.readers.tables import ArrowTable, Table, as_text, first_cell
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings.schema import TableSettings


class _PandasTable(Table):
    """Its index counts among the columns, unless that only numbers the rows."""

    def __init__(self, name: str, frame: pd.DataFrame) -> None:
        self.name, self.index = name, frame.index
        self.header = [str(label) for label in frame.columns]
        self.columns: list[Any] = [column for _, column in frame.items()]
        for level, label in enumerate(frame.index.names):
            values, is_one = frame.index.get_level_values(level), frame.index.nlevels == 1
            if label is None and is_one and pd.api.types.is_integer_dtype(values):
                continue
            label = str(label or ("index" if is_one else f"level_{level}"))
            if label not in self.header:
                self.header.append(label)
                self.columns.append(values)

    def read(self, wanted: Sequence[int]) -> list[pa.ChunkedArray]:
        return [self._cells(self.columns[index]) for index in wanted]

    def first_row(self) -> list[str]:
        return [str(column.array[0]) for column in self.columns if len(column)]

    @staticmethod
    def _cells(column: Any) -> pa.ChunkedArray:
        is_coded = isinstance(column.dtype, pd.CategoricalDtype)
        if is_coded and column.dtype.categories.dtype == object:
            codes = column.array.codes
            return as_text(column.dtype.categories.tolist()).take(pa.array(codes, mask=codes < 0))
        if column.dtype == object or isinstance(column.dtype, pd.SparseDtype):
            return as_text(column.tolist())
        return pa.table({"cells": pa.array(column)})["cells"]

    def place(self, row: int) -> str:
        return f"{self.name}, row {self.index[row]}"


class ParquetTable(Table):
    def __init__(self, name: str, content: Path | pa.Buffer) -> None:
        import pyarrow.parquet

        self.name, self.content = name, content
        self.metadata = pyarrow.parquet.read_metadata(content)
        self.header = self.stored = self.metadata.schema.to_arrow_schema().names

    def read(self, wanted: Sequence[int]) -> list[pa.ChunkedArray]:
        import pyarrow.parquet

        cells, names = self.metadata.num_rows * len(wanted), [self.stored[n] for n in wanted]
        memory.require(32 * cells, f"Reading {self.name}", "Use fewer rows.")
        with pyarrow.parquet.ParquetFile(self.content, metadata=self.metadata) as file:
            table = file.read(list(set(names)))
        return [table[name] for name in names]

    def first_row(self) -> list[str]:
        import pyarrow.parquet

        with pyarrow.parquet.ParquetFile(
            self.content, metadata=self.metadata, buffer_size=1 << 16
        ) as file:
            return [first_cell(cells) for cells in next(file.iter_batches(1), [])]


def feather_table(name: str, content: Path | pa.Buffer) -> Table:
    import pyarrow.feather

    return ArrowTable(name, pyarrow.feather.read_table(content, memory_map=True))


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
    table = pa.table({"user": entries.row, "item": entries.col, "rating": entries.data})
    return ArrowTable(name, table, "entry")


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
    keys = [str(key) for key in given]
    if len(keys) < 1000 and columns.names_all(keys, roles, settings):
        # `DataFrame.to_dict` gives each column as its cells by row.
        if len({tuple(v) for v in given.values() if isinstance(v, Mapping)}) > 1:
            raise UserError(f"The columns of {name} must have the same rows.")
        cells = [
            as_text(_listed(v.values() if isinstance(v, Mapping) else v)) for v in given.values()
        ]
        return ArrowTable(name, pa.table(cells, keys))
    if len(roles) == 1:
        return ArrowTable(name, pa.table({roles[0]: as_text(list(given))}))
    # A user with no item keeps a row, so as not to vanish from a history.
    items = [_listed(v) or [None] for v in given.values()]
    table = {
        "user": as_text([user for user, own in zip(given, items, strict=True) for _ in own]),
        "item": as_text([item for own in items for item in own]),
    }
    if any(isinstance(value, Mapping) for value in given.values()):
        if not all(isinstance(value, Mapping) for value in given.values()):
            raise UserError("In a dict, either every user's items have ratings, or none have.")
        table["rating"] = as_text([r for v in given.values() for r in v.values() or [None]])
    return ArrowTable(name, pa.table(table), "pair")


def memory_table(source: TableSource, roles: Sequence[str], settings: TableSettings) -> Table:
    name = name_of(source)
    if sp.issparse(source):
        return _matrix_table(name, source)
    if isinstance(source, Mapping):
        return _dict_table(name, source, roles, settings)
    if isinstance(source, pd.Index):
        return _PandasTable(name, source.to_frame(index=False))
    if isinstance(source, pd.Series | pd.DataFrame):
        table = _PandasTable(name, pd.DataFrame(source))
        if (
            source.ndim == 1
            and len(roles) == 1
            and not columns.names_all(table.header, roles, settings)
        ):
            return _PandasTable(name, source.reset_index(drop=True).to_frame())
        return table
    try:
        source = source.collect() if hasattr(type(source), "sink_ipc") else source
        # Polars' own conversion avoids string views, which few of Arrow's functions take.
        source = source.to_arrow() if hasattr(type(source), "to_arrow") else source
        is_column = isinstance(source, pa.Array | pa.ChunkedArray)
        return ArrowTable(name, pa.table({"id": source} if is_column else source))
    except MemoryError:
        raise
    except Exception as error:  # Each library has errors of its own.
        raise UserError(f"Cannot read {name} as a table: {error}") from None
