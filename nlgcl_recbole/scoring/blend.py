"""The blend: a model's score with further signals added. `docs/blend.md` has its equation."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from nlgcl_recbole.ops.numba import links, ordering
from nlgcl_recbole.ops.numba.pairs import Pairs, dots
from nlgcl_recbole.ops.numba.runtime import Workers, all_cores
from nlgcl_recbole.ops.numba.topk import Ranker
from nlgcl_recbole.scoring.links import unit
from nlgcl_recbole.scoring.past import History, Past
from nlgcl_recbole.scoring.scorer import Ranking, VectorScorer, rows_of

# Cosines are multiplied by this, to vary about as much as the other signals do.
_COSINE_SCALE = np.float32(5)
# A thread holds this many users' histories.
_USERS_A_BATCH = 4096
# Enough of a vector to tell its community.
_TELLING_COLUMNS = 24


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

    @property
    def dense(self) -> Self:
        """Without the sparse terms."""
        return self._replace(links=0 * self.links, own_items=0 * self.own_items)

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


class _Sides(NamedTuple):
    """What some users bring to a score: their side of the dot product, and of the sparse terms."""

    queries: np.ndarray
    history: links.Histories
    own: np.ndarray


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
    def directions(self) -> np.ndarray:
        return unit(self.item_vectors)

    @cached_property
    def _usual_length(self) -> np.float32:
        squares = self.past.popularity @ np.square(self.item_vectors).sum(1) / self.past.pairs.nnz
        return np.float32(np.sqrt(squares) or 1)

    @cached_property
    def item_table(self) -> np.ndarray:
        """Without times, the vectors stand in for their directions, which halves the width."""
        bias = (self.past.item_signals * self.weights.popularity).sum(1, keepdims=True)
        timed = [self.directions, self.past.vogue] * self.past.is_timed
        return np.hstack([self.item_vectors, *timed, bias])

    @cached_property
    def _by_score(self) -> Ranker:
        return Ranker(self.item_table, self.trained.has_item, self.threads)

    def history_of(self, users: np.ndarray, recent: sp.csr_array | None) -> History:
        if recent is None and self.basis is self.trained.matrix:
            return self.past.history(users)
        fresh = self.items_of(users, recent) > self.past.pairs[users]
        return self.past.history(
            users, fresh.sorted_indices(), recent if self.past.repeats else None
        )

    def tastes(self, history: History, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each user's weighted means of their items' `directions`, and of their `vogue`."""
        taste = history.mean(self.directions, (shares * self.weights.history).sum(1))
        if not self.past.is_timed:
            return taste, taste[:, :0]
        return taste, history.mean(self.past.vogue, shares[:, 1])

    def query(self, vectors: np.ndarray, taste: np.ndarray, vogue: np.ndarray) -> np.ndarray:
        """The users' side of the dot product, from their vectors and their `tastes`."""
        (of_score, of_cosine), ones = self.weights.model, np.ones((len(vectors), 1), np.float32)
        taste = _COSINE_SCALE * (taste + of_cosine * unit(vectors))
        if self.past.is_timed:
            return np.hstack(
                [of_score * vectors, taste, vogue * self.weights.taste_for_trends, ones]
            )
        return np.hstack([of_score * vectors + taste / self._usual_length, ones])

    def own_terms(self, history: History, fewer: int = 0) -> np.ndarray:
        """What each of the users' own items gains for being one."""
        return (self.past.own_signals(history, fewer) * self.weights.own_items).sum(1)

    def queries(self, users: np.ndarray) -> np.ndarray:
        return self._sides(users, None).queries

    def _sides(self, users: np.ndarray, recent: sp.csr_array | None) -> _Sides:
        history = self.history_of(users, recent)
        shares = history.shares(self.past.is_timed)
        queries = self.query(self.vectors_of(users, recent), *self.tastes(history, shares))
        weighed = links.Histories(history.indptr, history.items, shares)
        return _Sides(queries, weighed, self.own_terms(history))

    def _linking(self, sides: _Sides) -> tuple[Any, ...]:
        """The arguments of `sparse_terms`."""
        own = sides.own if self.past.repeats else sides.own[:0]
        return sides.history, self.links, own, self.weights.links

    @cached_property
    def has_terms(self) -> bool:
        return bool(self.weights.links.any() or self.weights.own_items.any())

    def _pair_scores(
        self, users: np.ndarray, pairs: Pairs, recent: sp.csr_array | None
    ) -> np.ndarray:
        queries, history, own = self._sides(users, recent)
        terms = links.terms(links.sums(history, self.links, pairs), self.weights.links)
        if self.past.repeats:
            terms += np.pad(own, (1, 0))[Pairs(history.indptr, history.items).find(pairs)]
        return dots(queries, self.item_table, pairs) + terms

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
        ranker, order = self._by_score, np.arange(len(users))
        if len(users) >= ordering.FEWEST_USERS and self.has_terms and self.weights.model.any():
            # Users who are alike follow the same links. The item filter has no vectors to tell by.
            order = ordering.by_direction(self.user_vectors[users, :_TELLING_COLUMNS])

        def rank(start: int, stop: int) -> None:
            for first in range(start, stop, _USERS_A_BATCH):
                batch, low = order[first : min(first + _USERS_A_BATCH, stop)], 0
                sides = self._sides(users[batch], rows_of(recent, batch))
                tiles = links.sparse_terms(*self._linking(sides)) if self.has_terms else [None]
                for bonus in tiles:
                    tile = slice(low, low := low + len(bonus.indptr) - 1 if bonus else len(batch))
                    own, queries = batch[tile], sides.queries[tile]
                    found = ranker.top_k(queries, mask, rows[own], k, allowed, 1, bonus)
                    items[own], scores[own] = found

        self._workers(threads).evenly(rank, len(users), len(self.item_vectors))
        return items, scores

    def _learnt_scores(self, users: np.ndarray) -> np.ndarray:
        sides = self._sides(users, None)
        terms = [tile.toarray() for tile in links.term_rows(*self._linking(sides))]
        return sides.queries @ self.item_table.T + np.concatenate(terms)

    def signals(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """`[users, items, signals]` for a row of items each. `weights.flat` makes it a score."""
        history, vectors = self.history_of(users, None), self.vectors_of(users)
        shares = history.shares(self.past.is_timed)
        tastes = [unit(vectors), *(history.mean(self.directions, way) for way in shares.T)]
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
            entries = Pairs(history.indptr, history.items).find(Pairs.of_rows(items))
            groups.append(own[entries.reshape(items.shape)])
        return np.concatenate(groups, 2)
