"""Ids and vectors, for serving elsewhere."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from nlgcl_recbole.store.files import refuse_foreign, replacing_all

_ENDINGS = "s.parquet", "_ids.npy", "_vectors.npy"
_MARK = {b"kind": b"nlgcl-recbole export"}
_COMPARED_ROWS = 1000


def _is_earlier_export(path: Path, side: str) -> bool:
    """A shop's own catalogue or embeddings may have these very names, and columns too.

    So an array must repeat the table beside it; and a table must be marked, or be so repeated.
    """
    import pyarrow.parquet

    table, *arrays = (path.with_name(side + ending) for ending in _ENDINGS)
    with pyarrow.parquet.ParquetFile(table) as file:
        schema, n_rows = file.schema_arrow, file.metadata.num_rows
        if schema.names != [f"{side}_id", "vector"]:
            return False
        if path == table and schema.metadata == _MARK:
            return True
        top = next(file.iter_batches(_COMPARED_ROWS), None)

    def repeats(array: Path) -> bool:
        stored = np.load(array, mmap_mode="r")
        wanted = top[arrays.index(array)].to_pylist() if top else []
        return np.shape(stored)[:1] == (n_rows,) and np.array_equal(stored[: len(wanted)], wanted)

    return all(map(repeats, arrays)) if path == table else repeats(path)


def export_vectors(
    folder: Path, sides: Mapping[str, tuple[Sequence[str], np.ndarray]], overwrite: bool
) -> None:
    import pyarrow.parquet

    paths = {folder / (side + ending): side for side in sides for ending in _ENDINGS}
    if not overwrite:
        # Arrays first: a foreign one beside an unmarked table is the file to name.
        for path in sorted(paths, key=lambda path: path.suffix):
            refuse_foreign(path, "export", lambda path: _is_earlier_export(path, paths[path]))
    with replacing_all(*paths) as partials:
        names = iter(partials)
        for side, (ids, vectors) in sides.items():
            rows = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
            columns = {f"{side}_id": pa.array(ids, pa.string()), "vector": rows}
            pyarrow.parquet.write_table(pa.table(columns, metadata=_MARK), next(names))
            np.save(next(names), np.array(ids))
            np.save(next(names), vectors)
