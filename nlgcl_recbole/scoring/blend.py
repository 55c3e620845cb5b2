"""The blend: a model's score with further signals added. `docs/blend.md` has its equation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from nlgcl_recbole.ops.numba import links
from nlgcl_recbole.ops.numba.panel import COLUMNS
from nlgcl_recbole.ops.numba.runtime import Workers, all_cores
from nlgcl_recbole.ops.numba.topk import Ranker
from nlgcl_recbole.scoring.links import unit
from nlgcl_recbole.scoring.past import History, Past
from nlgcl_recbole.scoring.scorer import Ranking, VectorScorer

# Cosines are multiplied by this, to vary about as much as the other signals do.
_COSINE_SCALE = np.float32(5)
# A thread holds a batch's histories, and a tile's sparse terms, which then stay in its cache.
_USERS_A_BATCH, _USERS_A_TILE = 4096, 24


class Weights(NamedTuple):
    """A weight for each signal, by group."""

    # The model's score, and the cosine of its two vectors.
    model: np.ndarray
    # For each way to weigh a history: the mean cosine of its items with the item.
    history: np.ndarray
    # Popularity, then with times the trends, the item's age and one trend's square.
    popularity: np.ndarray
    # With times: popularity and a trend, each times its mean over the user's recent items.
    taste_for_trends: np.ndarray
    # By kind of link, way to weigh a history, and curve.
    links: np.ndarray
    own_items: np.ndarray

    @property
    def flat(self) -> np.ndarray:
        return np.concatenate([group.ravel() for group in self])

    def shaped(self, flat: np.ndarray) -> Self:
        """Other weights for the same signals."""
        parts = np.split(flat.astype(np.float32), np.cumsum([group.size for group in self[:-1]]))
        return type(self)(*(part.reshape(own.shape) for part, own in zip(parts, self, strict=True)))

    @classmethod
    def zeros(cls, past: Past, kinds: int) -> Self:
        nobody = past.history(np.zeros(0, np.int64))
        ways, own = nobody.shares(past.is_timed).shape[1], past.own_signals(nobody).shape[1]
        of_items = past.item_signals.shape[1], past.vogue.shape[1]
        shapes = 2, ways, *of_items, (kinds, ways, links.N_CURVES), own
        return cls._make(np.zeros(shape, np.float32) for shape in shapes)


@dataclass(frozen=True, eq=False, kw_only=True)
class BlendScorer(VectorScorer):
    """A score depends on its pair alone. `trained` holds the pairs of `past`."""

    past: Past
    links: links.Links
    weights: Weights
    threads: int | None = None

    def on_threads(self, threads: int | None) -> Self:
        return replace(super().on_threads(threads), threads=threads)

    @cached_property
    def _directions(self) -> np.ndarray:
        return unit(self.item_vectors)

    @cached_property
    def _usual_length(self) -> np.float32:
        squares = self.past.popularity @ np.square(self.item_vectors).sum(1) / self.past.pairs.nnz
        return np.float32(np.sqrt(squares) or 1)

    @cached_property
    def item_table(self) -> np.ndarray:
        """Without times, the vectors stand in for their directions, which halves the width."""
        bias = (self.past.item_signals * self.weights.popularity).sum(1, keepdims=True)
        timed = [self._directions, self.past.vogue] * self.past.is_timed
        return np.hstack([self.item_vectors, *timed, bias])

    @cached_property
    def _by_score(self) -> Ranker:
        return Ranker(self.item_table, self.trained.has_item, self.threads)

    def _history(self, users: np.ndarray, recent: sp.csr_array | None) -> History:
        if recent is None and self.basis is self.trained.matrix:
            return self.past.history(users)
        known = self.basis[users] if recent is None else self.basis[users] + recent
        is_ranked = sp.diags_array(self.trained.has_item, dtype=bool, format="csr")
        fresh = (known > self.past.pairs[users]) @ is_ranked
        return self.past.history(
            users, fresh.sorted_indices(), recent if self.past.repeats else None
        )

    def _queries(self, vectors: np.ndarray, history: History, shares: np.ndarray) -> np.ndarray:
        (of_score, of_cosine), ones = self.weights.model, np.ones((len(vectors), 1), np.float32)
        taste = history.mean(self._directions, (shares * self.weights.history).sum(1))
        taste = _COSINE_SCALE * (taste + of_cosine * unit(vectors))
        if self.past.is_timed:
            vogue = history.mean(self.past.vogue, shares[:, 1]) * self.weights.taste_for_trends
            return np.hstack([of_score * vectors, taste, vogue, ones])
        return np.hstack([of_score * vectors + taste / self._usual_length, ones])

    def queries(self, users: np.ndarray) -> np.ndarray:
        history = self._history(users, None)
        return self._queries(self.vectors_of(users), history, history.shares(self.past.is_timed))

    def _sides(
        self, users: np.ndarray, recent: sp.csr_array | None
    ) -> tuple[np.ndarray, Callable[[int, int], np.ndarray]]:
        """The users' side of the dot product, and what gives a range of them its sparse terms."""
        history, weights = self._history(users, recent), self.weights
        shares = history.shares(self.past.is_timed)
        own = (self.past.own_signals(history) * weights.own_items).sum(1)
        has_terms = weights.links.any() or weights.own_items.any()
        width = -(-len(self.item_vectors) // COLUMNS) * COLUMNS

        def terms(low: int, high: int) -> np.ndarray:
            rows = np.empty((high - low if has_terms else 0, width), np.float32)
            weighed = links.Histories(history.indptr[low : high + 1], history.items, shares)
            links.sparse_terms(weighed, self.links, own, weights.links, rows)
            return rows

        return self._queries(self.vectors_of(users, recent), history, shares), terms

    def _workers(self, threads: int | None) -> Workers:
        return Workers(threads or self.threads or all_cores())

    def _ranked(
        self,
        users: np.ndarray,
        recent: sp.csr_array | None,
        mask: sp.csr_array,
        rows: np.ndarray,
        *options: Any,
    ) -> Ranking:
        k, allowed, threads = options
        items, scores = np.empty((len(users), k), np.int64), np.empty((len(users), k), np.float32)
        ranker = self._by_score

        def rank(start: int, stop: int) -> None:
            for first in range(start, stop, _USERS_A_BATCH):
                batch = slice(first, min(first + _USERS_A_BATCH, stop))
                queries, terms = self._sides(
                    users[batch], None if recent is None else recent[batch]
                )
                for low in range(0, len(queries), _USERS_A_TILE):
                    high = min(low + _USERS_A_TILE, len(queries))
                    own, bonus = slice(first + low, first + high), terms(low, high)
                    found = ranker.top_k(queries[low:high], mask, rows[own], k, allowed, 1, bonus)
                    items[own], scores[own] = found

        self._workers(threads).evenly(rank, len(users), len(self.item_vectors))
        return items, scores

    def _learnt_scores(self, users: np.ndarray) -> np.ndarray:
        queries, terms = self._sides(users, None)
        scores, sparse = queries @ self.item_table.T, terms(0, len(users))
        return scores + sparse[:, : scores.shape[1]] if len(sparse) else scores

    def signals(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """`[users, items, signals]` for a row of items each. `weights.flat` makes it a score."""
        history, vectors = self._history(users, None), self.vectors_of(users)
        shares = history.shares(self.past.is_timed)
        tastes = [unit(vectors), *(history.mean(self._directions, way) for way in shares.T)]
        queries = np.stack([vectors, *(_COSINE_SCALE * taste for taste in tastes)], 2)
        dense = self.item_vectors[items] @ queries
        lengths = np.linalg.norm(self.item_vectors, axis=1).clip(min=1e-12)[items, None]
        dense[..., 1:] /= lengths if self.past.is_timed else self._usual_length

        weighed = links.Histories(history.indptr, history.items, shares)
        linked = links.signals(weighed, self.links, items, self._workers(None))
        groups = [dense, self.past.item_signals[items]]
        if self.past.is_timed:
            vogue = self.past.vogue
            groups.append(vogue[items] * history.mean(vogue, shares[:, 1])[:, None])
        groups.append(linked.reshape(*items.shape, -1))
        if self.past.repeats:
            own = np.pad(self.past.own_signals(history), ((1, 0), (0, 0)))
            numbered = np.arange(1, len(own)), history.items, history.indptr
            entry_of = sp.csr_array(numbered, (len(users), len(self.item_vectors)), copy=True)
            entries = entry_of[np.arange(len(users)).repeat(items.shape[1]), items.ravel()]
            groups.append(own[entries.reshape(items.shape)])
        return np.concatenate(groups, 2)
