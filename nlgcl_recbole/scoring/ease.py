"""EASE (Steck, WWW 2019): a user's scores are the sum of their items' rows of one dense matrix."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp

from nlgcl_recbole import memory
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.ops.numba.pairs import Pairs, best_of
from nlgcl_recbole.ops.numba.runtime import Workers
from nlgcl_recbole.ops.numba.sparse import Csr, product
from nlgcl_recbole.scoring.links import inverse_gram
from nlgcl_recbole.scoring.scorer import Ranking, Scorer, TrainingPairs

# A tile's scores stay in cache until they are ranked.
_USERS_A_TILE, _ROWS_A_COPY = 24, 128


def item_weights(pairs: sp.csr_array, penalty: float, threads: int) -> np.ndarray:
    """`I − Q / diag Q` for `Q = (RᵀR + λ I)⁻¹`. Only one items × items array is ever held."""
    n_users, n_items = pairs.shape
    memory.require(
        4 * n_items**2 + 20 * pairs.nnz,
        f"EASE on {n_items - 1:,} items",
        "It holds a number for each pair of items. Drop rare items with min_interactions, or "
        "choose another model.",
    )
    try:
        weights = inverse_gram(pairs, np.ones(n_users, np.float32), penalty, Workers(threads))
    except np.linalg.LinAlgError:
        raise UserError(
            f"EASE cannot be solved with a reg_weight of {penalty:g}. Raise it."
        ) from None
    for low in range(0, n_items, _ROWS_A_COPY):
        rows = slice(low, low + _ROWS_A_COPY)
        weights[rows, :low] = weights[:low, rows].T
        weights[rows, rows] += np.triu(weights[rows, rows], 1).T
    weights /= -weights.diagonal()
    np.fill_diagonal(weights, 0)
    return weights


@dataclass(frozen=True, eq=False)
class EaseScorer(Scorer):
    weights: np.ndarray
    threads: int

    def widened(self, trained: TrainingPairs) -> Self:
        return replace(self, trained=trained)

    @cached_property
    def _pairs(self) -> Csr:
        pairs = self.trained.matrix
        ones = np.ones(pairs.nnz, np.float32)
        return Csr(pairs.indptr.astype(np.int64), pairs.indices.astype(np.int32), ones)

    def _sums(self, users: np.ndarray, threads: int) -> np.ndarray:
        width = self.trained.matrix.shape[1]
        sums = np.zeros((len(users), width), np.float32)
        arguments = self._pairs, users, self.weights, False, sums
        Workers(threads).evenly(product, len(users), width, *arguments)
        return sums

    def _learnt_scores(self, users: np.ndarray) -> np.ndarray:
        return self._sums(users, self.threads)

    def top_k(
        self, users: np.ndarray, mask: sp.csr_array, k: int, *, rows: np.ndarray | None = None
    ) -> Ranking:
        rows, n_items = users if rows is None else rows, self.trained.matrix.shape[1]
        items, best = np.empty((len(users), k), np.int64), np.empty((len(users), k), np.float32)

        def rank(start: int, stop: int) -> None:
            for low in range(start, stop, _USERS_A_TILE):
                tile = slice(low, min(low + _USERS_A_TILE, stop))
                sums = self._sums(users[tile], threads=1)
                sums[~self.has_user[users[tile]]] = self.trained.popular_order
                sums[:, ~self.trained.has_item] = sums[mask[rows[tile]].nonzero()] = -np.inf
                every = Pairs.of_rows(np.broadcast_to(np.arange(n_items), sums.shape))
                items[tile], best[tile] = best_of(every, sums.ravel(), k)

        Workers(self.threads).evenly(rank, len(users), n_items)
        return items, best
