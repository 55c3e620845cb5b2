"""Ids and vectors, for serving elsewhere."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from nlgcl_recbole.host.errors import UserError
from nlgcl_recbole.serving.files import replacing_all


def _refuse_other_tables(path: Path, names: list[str]) -> None:
    """`items.parquet` is a common name for a shop's own catalogue."""
    import pyarrow.parquet

    try:
        is_ours = not path.exists() or pyarrow.parquet.read_schema(path).names == names
    except (pa.ArrowException, OSError):
        is_ours = False
    if not is_ours:
        raise UserError(
            f"{path} is not an earlier export, and would be lost. Choose another --out."
        )


def export_vectors(folder: Path, sides: Mapping[str, tuple[Sequence[str], np.ndarray]]) -> None:
    import pyarrow.parquet

    for side in sides:
        _refuse_other_tables(folder / f"{side}s.parquet", [f"{side}_id", "vector"])
    endings = "s.parquet", "_ids.npy", "_vectors.npy"
    with replacing_all(*(folder / (side + end) for side in sides for end in endings)) as partials:
        names = iter(partials)
        for side, (ids, vectors) in sides.items():
            rows = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
            table = pa.table({f"{side}_id": pa.array(ids, pa.string()), "vector": rows})
            pyarrow.parquet.write_table(table, next(names))
            np.save(next(names), np.array(ids))
            np.save(next(names), vectors)
