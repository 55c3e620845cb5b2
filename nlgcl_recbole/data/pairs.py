"""User-item pairs as sparse matrices, and as the arrays that store and identify them."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp


def binary_matrix(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sp.csr_array:
    """Indices are sorted, and a repeated pair counts once."""
    ids = rows.astype(np.int32), columns.astype(np.int32)
    return sp.csr_array((np.ones(len(rows), bool), ids), shape)


def pair_arrays(pairs: Mapping[str, sp.csr_array]) -> dict[str, np.ndarray]:
    return {f"{p}/{name}": getattr(pairs[p], name) for p in pairs for name in ("indptr", "indices")}


def json_array(content: Any) -> np.ndarray:
    return np.frombuffer(json.dumps(content).encode(), np.uint8)


def checksum(arrays: Mapping[str, np.ndarray]) -> str:
    total = 0
    for name in sorted(arrays):
        total = zlib.crc32(np.ravel(arrays[name]).view(np.uint8).data, total)
    return f"{total:08x}"
