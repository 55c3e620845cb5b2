"""The graph's matrix, cut into bands of columns whose rows of a table stay in a CPU's last cache.

A product goes through the bands in turn. Each sum has its terms in the same order as without them.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch

from nlgcl_recbole.ops.graph import Graph
from nlgcl_recbole.ops.numba.sparse import Array, Csr, load_of

# At the usual width these are 15 MB of a table.
_COLUMNS_A_BAND = 60_000
# Each band reads and writes every row of the result, which this many neighbours must pay for.
_FEWEST_NEIGHBOURS = 12


class Band(NamedTuple):
    """Some of the entries in the rows of one side's `nodes`."""

    nodes: slice
    matrix: Csr
    load: Array


def bands_of(graph: Graph, dtype: torch.dtype) -> tuple[list[Band], list[Band]]:
    """Those of the users' rows, and those of the items'."""

    def build() -> tuple[list[Band], list[Band]]:
        whole = Csr(graph.indptr, graph.indices, graph.entries(dtype))
        users, items = slice(0, graph.n_users), slice(graph.n_users, graph.n_nodes)
        return _side(whole, users, items), _side(whole, items, users)

    return graph.cached(("bands", dtype), build)


def _side(whole: Csr, own: slice, other: slice) -> list[Band]:
    return [Band(own, one, load_of(np.diff(one.indptr))) for one in _matrices(whole, own, other)]


def _matrices(whole: Csr, own: slice, other: slice) -> Iterator[Csr]:
    indptr, indices, weights = _rows(whole, own)
    paid_for = len(indices) // (_FEWEST_NEIGHBOURS * len(indptr))
    if (n_bands := min((other.stop - other.start) // _COLUMNS_A_BAND, paid_for)) < 2:
        # A view would keep the other side's weights too.
        yield Csr(indptr, indices, weights.copy())
        return
    for low, high in pairwise(np.linspace(other.start, other.stop, n_bands + 1, dtype=int)):
        # The matrix is symmetric, so these columns are the transpose of those rows.
        indptr, indices, weights = _rows(whole, slice(low, high))
        band = sp.csr_array((weights, indices, indptr), (high - low, own.stop)).tocsc()
        columns = (band.indices + low).astype(np.int32)
        yield Csr(band.indptr[own.start :].astype(np.int64), columns, band.data)


def _rows(matrix: Csr, rows: slice) -> Csr:
    indptr = matrix.indptr[rows.start : rows.stop + 1]
    entries = slice(indptr[0], indptr[-1])
    return Csr(indptr - indptr[0], matrix.indices[entries], matrix.weights[entries])
