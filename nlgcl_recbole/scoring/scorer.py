"""What evaluation and serving rank with. Users and items are codes, and code 0 is padding."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from nlgcl_recbole.ops.numba import topk
from nlgcl_recbole.ops.numba.pairs import Pairs, best_of, dots
from nlgcl_recbole.ops.ranking import Ranker
from nlgcl_recbole.scoring.batches import in_batches

# Each user's best items, and their scores.
Ranking = tuple[np.ndarray, np.ndarray]
# About how many numbers are held for each pair that is scored, and each item of a history.
_NUMBERS_A_PAIR = 8


def only_items(pairs: sp.csr_array, is_kept: np.ndarray) -> sp.csr_array:
    """The pairs whose item is kept, at a cost that the number of items does not set."""
    kept = sp.csr_array(
        (is_kept[pairs.indices], pairs.indices, pairs.indptr), pairs.shape, copy=True
    )
    kept.eliminate_zeros()
    return kept


def rows_of(recent: sp.csr_array | None, rows: slice | np.ndarray) -> sp.csr_array | None:
    return None if recent is None else recent[rows]


class TrainingPairs:
    """A user or an item with none of these pairs still has its random start, and must not rank."""

    def __init__(self, matrix: sp.csr_array, trend: np.ndarray | None = None) -> None:
        """`trend` replaces the items' counts as the measure of what is popular."""
        counts = np.bincount(matrix.indices, minlength=matrix.shape[1])
        self.matrix, self.popularity = matrix, counts if trend is None else trend
        self.has_user, self.has_item = np.diff(matrix.indptr) > 0, counts > 0

    @cached_property
    def popular_order(self) -> np.ndarray:
        """Scores with no ties, so that every back end gives a tie to the first item."""
        return -np.argsort(-self.popularity, kind="stable").argsort().astype(np.float32)


@dataclass(frozen=True, eq=False)
class Scorer(ABC):
    """An item with no training pair is in no list. A user with nothing to go by, a stranger, gets
    the popular items."""

    trained: TrainingPairs

    @property
    def has_user(self) -> np.ndarray:
        """False for a stranger."""
        return self.trained.has_user

    def knowing(self, held_out: sp.csr_array) -> Self:
        """One that may serve a user who has no training pair from their `held_out` pairs."""
        return self

    @abstractmethod
    def widened(self, trained: TrainingPairs) -> Self:
        """The same scores, among further users and items that have no training pair."""

    def portable(self) -> "VectorScorer | None":
        """One that can be saved, and needs neither the model's code nor its device."""
        return None

    @abstractmethod
    def top_k(
        self, users: np.ndarray, mask: sp.csr_array, k: int, *, rows: np.ndarray | None = None
    ) -> Ranking:
        """Without the items in each user's row of `mask`, which is their code unless `rows` says.

        A list that runs short ends in item 0.
        """

    @abstractmethod
    def _learnt_scores(self, users: np.ndarray) -> np.ndarray: ...

    def scores(self, users: np.ndarray, items: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Users × items. Items that are in no list tie for the last place."""
        scores = self._learnt_scores(users)
        if (is_stranger := ~self.has_user[users]).any():
            scores[is_stranger] = self.trained.popular_order
        scores[:, ~self.trained.has_item] = np.finfo(scores.dtype).min
        return scores[:, items]


@dataclass(frozen=True, eq=False)
class VectorScorer(Scorer):
    """Scores are dot products. A user known by the items `S` is `Σ_{i∈S} fold_in[i] / √|S|`."""

    user_vectors: np.ndarray
    item_vectors: np.ndarray
    # Validation needs none.
    fold_in: np.ndarray | None = None
    held_out: sp.csr_array | None = None
    # From a table of items and those of them to rank.
    make_ranker: Callable[[np.ndarray, np.ndarray], Ranker] = topk.Ranker

    def knowing(self, held_out: sp.csr_array) -> Self:
        return self if self.fold_in is None else replace(self, held_out=held_out)

    def widened(self, trained: TrainingPairs) -> Self:
        def padded(table: np.ndarray, rows: int) -> np.ndarray:
            return np.pad(table, ((0, rows - len(table)), (0, 0)))

        n_users, n_items = trained.matrix.shape
        return replace(
            self,
            trained=trained,
            user_vectors=padded(self.user_vectors, n_users),
            item_vectors=padded(self.item_vectors, n_items),
            fold_in=None if self.fold_in is None else padded(self.fold_in, n_items),
        )

    def portable(self) -> Self:
        return self.on_threads(None)

    def on_threads(self, threads: int | None) -> Self:
        """One that ranks on a CPU, by default on all of its cores."""
        return replace(self, make_ranker=partial(topk.Ranker, threads=threads))

    @cached_property
    def basis(self) -> sp.csr_array:
        """The pairs that each user's vector stands for."""
        trained = self.trained
        if self.held_out is None or trained.has_user[1:].all():
            return trained.matrix
        users, items = (
            sp.diags_array(is_kept, dtype=bool, format="csr")
            for is_kept in (~trained.has_user, trained.has_item)
        )
        return trained.matrix + (users @ self.held_out @ items).sorted_indices()

    @cached_property
    def has_user(self) -> np.ndarray:
        return np.diff(self.basis.indptr) > 0

    @property
    def item_table(self) -> np.ndarray:
        """With `queries`, the two sides of the dot product."""
        return self.item_vectors

    @cached_property
    def usual_shares(self) -> np.ndarray:
        """Each item's share of what users take, or took lately. They sum to 1."""
        counts = self.trained.popularity * self.trained.has_item
        return (counts / counts.sum()).astype(np.float32)

    @cached_property
    def usual_item(self) -> np.ndarray:
        """The mean row of `item_table` by those shares."""
        return self.usual_shares @ self.item_table

    def queries(self, users: np.ndarray) -> np.ndarray:
        return self.vectors_of(users)

    @cached_property
    def _by_score(self) -> Ranker:
        return self.make_ranker(self.item_table, self.trained.has_item)

    @cached_property
    def _by_popularity(self) -> Ranker:
        return self.make_ranker(self.trained.popular_order[:, None], self.trained.has_item)

    def _folded(self, pairs: sp.csr_array) -> np.ndarray:
        return pairs.astype(np.float32) @ self.fold_in

    def vectors_of(self, users: np.ndarray, recent: sp.csr_array | None = None) -> np.ndarray:
        """Zero for a stranger. A row of `recent` items joins as if they were edges of the graph."""
        vectors, is_untrained = self.user_vectors[users], ~self.trained.has_user[users]
        if is_untrained.any():
            basis = self.basis[users[is_untrained]]
            roots = np.sqrt(np.diff(basis.indptr).clip(min=1), dtype=np.float32)[:, None]
            vectors[is_untrained] = self._folded(basis) / roots if basis.nnz else 0
        if recent is None:
            return vectors
        basis = self.basis[users]
        fresh = (recent > basis).astype(np.float32)
        old, new = np.diff(basis.indptr)[:, None], (fresh @ self.trained.has_item)[:, None]
        joined = (vectors * np.sqrt(old) + self._folded(fresh)) / np.sqrt(np.maximum(old + new, 1))
        return np.where(new > 0, joined, vectors).astype(np.float32)

    def items_of(self, users: np.ndarray, recent: sp.csr_array | None) -> sp.csr_array:
        """The items that each of `vectors_of` stands for."""
        if recent is None:
            return self.basis[users]
        return self.basis[users] + only_items(recent, self.trained.has_item)

    def sizes(self, users: np.ndarray, recent: sp.csr_array | None) -> np.ndarray:
        """A cheap upper bound on the number of those items."""
        sizes = self.basis.indptr[users + 1].astype(np.int64) - self.basis.indptr[users]
        return sizes if recent is None else sizes + np.diff(recent.indptr)

    def strangers(self, users: np.ndarray, recent: sp.csr_array | None = None) -> np.ndarray:
        is_stranger = ~self.has_user[users]
        return is_stranger if recent is None else is_stranger & ~(recent @ self.trained.has_item)

    def top_k(
        self,
        users: np.ndarray,
        mask: sp.csr_array,
        k: int,
        *,
        rows: np.ndarray | None = None,
        recent: sp.csr_array | None = None,
        allowed: np.ndarray | None = None,
        threads: int | None = None,
    ) -> Ranking:
        """A stranger's score is the share of users who have the item, or who took it lately."""
        rows = users if rows is None else rows
        items, scores = self._ranked(users, recent, mask, rows, k, allowed, threads)
        if (is_stranger := self.strangers(users, recent)).any():
            ones = np.ones((is_stranger.sum(), 1), np.float32)
            popular, _ = self._by_popularity.top_k(
                ones, mask, rows[is_stranger], k, allowed, threads
            )
            items[is_stranger], scores[is_stranger] = popular, self._shares(popular)
        return items, scores

    def _shares(self, items: np.ndarray) -> np.ndarray:
        shares = self.trained.popularity[items] / (len(self.user_vectors) - 1)
        return np.where(items, shares, -np.inf)

    def top_k_among(
        self,
        users: np.ndarray,
        candidates: sp.csr_array,
        k: int,
        recent: sp.csr_array | None = None,
        threads: int | None = None,
    ) -> Ranking:
        """As `top_k`, where only each user's row of `candidates` is scored and ranked."""
        pairs = Pairs(candidates.indptr.astype(np.int64), candidates.indices)
        scores = self.pair_scores(users, pairs, recent, threads)
        if (is_stranger := self.strangers(users, recent)).any():
            is_theirs = is_stranger[pairs.owners]
            scores[is_theirs] = self.trained.popular_order[pairs.items[is_theirs]]
        items, best = best_of(pairs, scores, k)
        best[is_stranger] = self._shares(items[is_stranger])
        return items, best

    def pair_scores(
        self,
        users: np.ndarray,
        pairs: Pairs,
        recent: sp.csr_array | None = None,
        threads: int | None = None,
    ) -> np.ndarray:
        """The very scores that `top_k` gives these pairs, unless the user is a stranger."""
        scores = np.empty(len(pairs.items), np.float32)

        def score(batch: slice) -> None:
            found = self._pair_scores(users[batch], pairs.of_users(batch), rows_of(recent, batch))
            scores[pairs.indptr[batch.start] : pairs.indptr[batch.stop]] = found

        loads = _NUMBERS_A_PAIR * (np.diff(pairs.indptr) + self.sizes(users, recent))
        in_batches(score, loads + self.item_table.shape[1], threads)
        return scores

    def _pair_scores(
        self, users: np.ndarray, pairs: Pairs, recent: sp.csr_array | None
    ) -> np.ndarray:
        return dots(self.vectors_of(users, recent), self.item_table, pairs)

    def _ranked(
        self,
        users: np.ndarray,
        recent: sp.csr_array | None,
        mask: sp.csr_array,
        rows: np.ndarray,
        *options: Any,
    ) -> Ranking:
        return self._by_score.top_k(self.vectors_of(users, recent), mask, rows, *options)

    def _learnt_scores(self, users: np.ndarray) -> np.ndarray:
        return self.vectors_of(users) @ self.item_vectors.T
