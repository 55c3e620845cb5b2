"""Scores and top-k at a few items of each user, at a cost that the catalogue does not set."""

from typing import NamedTuple, Self

import numpy as np

from nlgcl_recbole.ops.numba.compiling import kernel
from nlgcl_recbole.ops.numba.sparse import Array
from nlgcl_recbole.ops.numba.topk import beats, insert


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


# A product may fuse with its sum, but nothing is reordered: these are the bits of `panel_product`.
@kernel(fastmath={"contract"})
def _dots(queries: Array, table: Array, pairs: Pairs, out: Array) -> None:
    for user in range(len(queries)):
        query, last = queries[user], pairs.indptr[user + 1] - 1
        # One sum waits for its own last step, so four go side by side.
        for p in range(pairs.indptr[user], last + 1, 4):
            q, r, s = min(p + 1, last), min(p + 2, last), min(p + 3, last)
            a, b = table[pairs.items[p]], table[pairs.items[q]]
            c, d = table[pairs.items[r]], table[pairs.items[s]]
            of_a = of_b = of_c = of_d = np.float32(0)
            for n in range(len(query)):
                of_a += query[n] * a[n]
                of_b += query[n] * b[n]
                of_c += query[n] * c[n]
                of_d += query[n] * d[n]
            out[p], out[q], out[r], out[s] = of_a, of_b, of_c, of_d


def dots(queries: Array, table: Array, pairs: Pairs) -> Array:
    """For each pair, its user's query times its item's row of `table`."""
    out = np.empty(len(pairs.items), np.float32)
    _dots(queries, table, pairs, out)
    return out


@kernel(fastmath=False)
def _best(pairs: Pairs, scores: Array, ids: Array, best: Array) -> None:
    for user in range(len(ids)):
        its_ids, its_best, filled = ids[user], best[user], 0
        for pair in range(pairs.indptr[user], pairs.indptr[user + 1]):
            if beats(scores[pair], pairs.items[pair], its_best[-1], its_ids[-1]):
                insert(its_ids, its_best, filled, pairs.items[pair], scores[pair])
                filled += 1


def best_of(pairs: Pairs, scores: Array, k: int) -> tuple[Array, Array]:
    """Each user's best items and their scores, ordered and filled as by `Ranker.top_k`."""
    shape = len(pairs.indptr) - 1, k
    ids, best = np.zeros(shape, np.int64), np.full(shape, -np.inf, np.float32)
    _best(pairs, scores, ids, best)
    return ids, best
