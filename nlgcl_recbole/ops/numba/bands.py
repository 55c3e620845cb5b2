"""`R̃` and `R̃ᵀ`, cut into bands of columns whose rows of a table stay in a CPU's last cache.

A product goes through the bands in turn. Each sum has its terms in the same order as without them.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch

from nlgcl_recbole.ops.graph import Graph
from nlgcl_recbole.ops.numba.sparse import Array, Csr, load_of

# A band has at least this many, which at the usual width are 15 MB of a table.
_COLUMNS_A_BAND = 60_000
# Each band reads and writes every row of the result, which this many neighbours must pay for.
_FEWEST_NEIGHBOURS = 12


class Band(NamedTuple):
    columns: slice
    matrix: Csr
    load: Array


def bands_of(graph: Graph, dtype: torch.dtype, to_users: bool) -> list[Band]:
    def build() -> dict[bool, list[Band]]:
        pairs = graph.normalised_pairs(dtype)
        return {True: _bands(pairs), False: _bands(pairs.T)}

    return graph.cached(("bands", dtype), build)[to_users]


def _bands(whole: sp.sparray) -> list[Band]:
    n_rows, n_columns = whole.shape
    count = max(1, min(n_columns // _COLUMNS_A_BAND, whole.nnz // (_FEWEST_NEIGHBOURS * n_rows)))
    bands = []
    for ends in pairwise(np.linspace(0, n_columns, count + 1, dtype=int)):
        # Without a cut, the band shares the graph's own indices.
        part = (whole[:, slice(*ends)] if count > 1 else whole).tocsr()
        indptr, indices = part.indptr.astype(np.int64), np.asarray(part.indices, np.int32)
        bands.append(Band(slice(*ends), Csr(indptr, indices, part.data), load_of(np.diff(indptr))))
    return bands
