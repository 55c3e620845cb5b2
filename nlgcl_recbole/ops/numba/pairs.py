"""Scores and top-k at a few items of each user, at a cost that the catalogue does not set."""

from typing import NamedTuple, Self

import numpy as np

from nlgcl_recbole.ops.numba.compiling import kernel
from nlgcl_recbole.ops.numba.selection import LOWEST, best_into, keep_from
from nlgcl_recbole.ops.numba.sparse import Array
from nlgcl_recbole.ops.numba.vectors import dot_rows


class Pairs(NamedTuple):
    """Each user's items, as CSR rows. A row may be in any order, and may repeat an item."""

    indptr: Array
    items: Array

    @classmethod
    def of_rows(cls, items: Array) -> Self:
        """From a matrix with a row for each user."""
        return cls(np.arange(len(items) + 1) * items.shape[1], items.astype(np.int32).ravel())

    @property
    def owners(self) -> Array:
        return np.arange(len(self.indptr) - 1).repeat(np.diff(self.indptr))

    def of_users(self, users: slice) -> "Pairs":
        indptr = self.indptr[users.start : users.stop + 1].astype(np.int64)
        return Pairs(indptr - indptr[0], self.items[indptr[0] : indptr[-1]].astype(np.int32))

    def find(self, others: "Pairs") -> Array:
        """The place here of each of the `others`, counted from 1; or 0 if it is absent."""
        keys, wanted = (pairs.owners << 32 | pairs.items for pairs in (self, others))
        keys = np.append(-1, keys)
        order = np.argsort(keys, kind="stable")
        places = order[np.searchsorted(keys[order], wanted, "right") - 1]
        return np.where(keys[places] == wanted, places, 0)


# Otherwise LLVM may reorder the sum, and the scores must have the bits of those in top-k.
@kernel(fastmath=False)
def _dots(queries: Array, table: Array, pairs: Pairs, out: Array) -> None:
    for user in range(len(queries)):
        for pair in range(pairs.indptr[user], pairs.indptr[user + 1]):
            out[pair] = dot_rows(queries, user, table, pairs.items[pair])


def dots(queries: Array, table: Array, pairs: Pairs) -> Array:
    """For each pair, its user's query times its item's row of `table`."""
    out = np.empty(len(pairs.items), np.float32)
    _dots(*map(np.ascontiguousarray, (queries, table)), pairs, out)
    return out


@kernel()
def _best(indptr: Array, items: Array, scores: Array, ids: Array, best: Array) -> None:
    for user in range(len(ids)):
        pairs = slice(indptr[user], indptr[user + 1])
        kept = keep_from(LOWEST, items[pairs], scores[pairs])
        best_into(items[pairs], scores[pairs][:kept], ids[user], best[user])


def best_of(pairs: Pairs, scores: Array, k: int) -> tuple[Array, Array]:
    """Each user's best items and their scores, ordered and filled as by `Ranker.top_k`."""
    shape = len(pairs.indptr) - 1, k
    ids, best = np.zeros(shape, np.int32), np.full(shape, -np.inf, np.float32)
    _best(pairs.indptr, pairs.items.astype(np.int32), scores.copy(), ids, best)
    return ids.astype(np.int64), best
