"""A weighted sum over a user's items with each left out in turn, in time linear in the items."""

import numpy as np

from nlgcl_recbole.ops.numba.compiling import helper, kernel
from nlgcl_recbole.ops.numba.sparse import Array


@helper(fastmath=False)
def _add(total: Array, entries: Array, weights: Array, values: Array, sign: int) -> None:
    for entry in entries:
        weight, row = np.float64(sign * weights[entry]), values[entry]
        for column in range(len(total)):
            total[column] += weight * row[column]


def sums_without(
    indptr: Array, order: Array, places: Array, weights: Array, values: Array, out: Array
) -> None:
    """`out[entry] = Σ weight · values[other]` over the other entries of its row.

    `order` sorts each row by `places`. The three rows of `weights` hold for another entry whose
    place is lower than that of the one left out, the same, and higher.
    """
    _sums_without(indptr, order, places, weights, values, out, np.empty(values.shape[1]))


@kernel(fastmath=False)
def _sums_without(
    indptr: Array,
    order: Array,
    places: Array,
    weights: Array,
    values: Array,
    out: Array,
    total: Array,
) -> None:
    for user in range(len(indptr) - 1):
        first, end = indptr[user], indptr[user + 1]
        total.fill(0)
        _add(total, order[first:end], weights[2], values, 1)
        while first < end:
            last = first + 1
            while last < end and places[order[last]] == places[order[first]]:
                last += 1
            tied, first = order[first:last], last
            _add(total, tied, weights[2], values, -1)
            _add(total, tied, weights[1], values, 1)
            for entry in tied:
                weight, row, sums = np.float64(weights[1, entry]), values[entry], out[entry]
                for column in range(len(total)):
                    sums[column] = total[column] - weight * row[column]
            _add(total, tied, weights[1], values, -1)
            _add(total, tied, weights[0], values, 1)
