"""Top-k lists for trained users, for users known by their history, and for strangers."""

import copy
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from nlgcl_recbole.console import console
from nlgcl_recbole.data.id_map import IdMap, pairs_by_id
from nlgcl_recbole.data.readers.columns import listing
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.ops.numba.runtime import Workers
from nlgcl_recbole.ops.numba.topk import Ranker
from nlgcl_recbole.serving.lists import Lists
from nlgcl_recbole.serving.vectors import Vectors

_ROWS_A_BLOCK = 1 << 19


class History(NamedTuple):
    """A row for each user of a history table, after an empty row 0."""

    users: IdMap
    items: sp.csr_array
    # Those items, and the ones that a rating, a label or a quantity ruled out.
    seen: sp.csr_array


def _on(threads: int | None, ranker: Ranker) -> Ranker:
    """The same tables, ranked by another number of threads."""
    if threads:
        ranker = copy.copy(ranker)
        ranker.workers = Workers(threads)
    return ranker


def _blocks(n: int, k: int) -> Iterator[slice]:
    """At least one, so that an empty result still has its columns."""
    size = max(1, min(_ROWS_A_BLOCK // k, 1 << 15))
    return (slice(low, low + size) for low in range(0, max(n, 1), size))


class Recommender:
    def __init__(self, vectors: Vectors, threads: int | None) -> None:
        self.vectors = vectors
        self.model = model = vectors.model
        self.users, self.items = IdMap(model.users), IdMap(model.items)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.workers = Workers(threads or cores or 1)
        self.ranker = Ranker(model.item_vectors, self.workers, vectors.has_item)
        train = model.pairs["train"]
        self.masks = {
            "all": sum(model.pairs.values(), model.filtered),
            "train": train,
            "none": sp.csr_array(train.shape, dtype=bool),
        }

    @cached_property
    def _by_popularity(self) -> Ranker:
        share = self.vectors.popularity / len(self.model.users)
        return Ranker(share.astype(np.float32)[:, None], self.workers, self.vectors.has_item)

    @cached_property
    def _outsiders(self) -> IdMap:
        return IdMap(self.model.outsiders.users if self.model.outsiders else [])

    @cached_property
    def _by_cosine(self) -> Ranker:
        vectors = self.model.item_vectors
        norms = np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
        return Ranker(vectors / norms, self.workers, self.vectors.has_item)

    def history(self, pairs: pd.DataFrame, filtered: pd.DataFrame) -> tuple[History, int]:
        """Also the number of pairs whose item the model does not know."""
        users = IdMap(self.users.as_stored(pairs["user"].cat.categories.tolist()))
        liked = pairs_by_id(pairs, users, self.items)
        seen = liked + pairs_by_id(filtered, users, self.items) if len(filtered) else liked
        unknown = np.count_nonzero(self.items.rows_of_column(pairs["item"]) == 0)
        return History(users, liked, seen), int(unknown)

    def allowed(self, allow: Sequence[str] | None, deny: Sequence[str] | None) -> np.ndarray | None:
        """Ids that the model does not know can be neither recommended nor left out."""
        if allow is None and deny is None:
            return None
        allowed = self.vectors.has_item
        if allow is not None:
            allowed = allowed & self.items.marked(allow)
            if not allowed.any():
                raise UserError(
                    f"The model was trained on none of the allowed items: {listing(allow)}."
                )
        return allowed if deny is None else allowed & ~self.items.marked(deny)

    def recommend(
        self,
        users: Sequence[str] | None,
        k: int,
        exclude: str,
        history: History | None,
        allowed: np.ndarray | None,
        unknown: str,
        threads: int | None,
    ) -> Iterator[Lists]:
        if (names := users) is None:
            names = history.users.ids if history else self._everyone(unknown)
        vectors, ranker = self.vectors, _on(threads, self.ranker)
        rows, k = self.users.rows(names), min(k, len(self.model.items))
        if history is None and unknown == "error" and vectors.has_user[rows].all():
            for block in _blocks(len(rows), k):
                queries, mask = vectors.of_users(rows[block]), self.masks[exclude]
                yield Lists(names[block], *ranker.top_k(queries, mask, rows[block], k, allowed))
            return

        history = history or History(IdMap([]), *[self.masks["none"][:1]] * 2)
        history_rows = history.users.rows(names)
        recent, seen = history.items[history_rows], history.seen[history_rows]
        if exclude == "all" and (outsiders := self.model.outsiders) and not rows.all():
            seen = seen + outsiders.pairs[self._outsiders.rows(names)]
        stranger = ~vectors.has_user[rows] & (recent @ vectors.has_item == 0)
        if unknown == "error" and stranger.any():
            raise UserError(
                f"The model was not trained on {stranger.sum():,} of the users, nor on any item of "
                f"theirs: {listing(np.array(names, object)[stranger])}. Give their items with "
                "--history, or ask for popular items with --unknown popular."
            )
        for block in _blocks(len(rows), k):
            masked = self.masks[exclude][rows[block]]
            masked = (masked if exclude == "none" else masked + seen[block]).sorted_indices()
            lists = self._mixed(
                names[block],
                rows[block],
                recent[block],
                stranger[block],
                k,
                masked,
                allowed,
                threads,
            )
            yield lists if unknown == "popular" else lists._replace(sources=None)

    def _everyone(self, unknown: str) -> Sequence[str]:
        """Nobody asked for a stranger by name, so one of them does not stop the rest."""
        has_user = self.vectors.has_user[1:]
        if unknown == "popular" or has_user.all():
            return self.users.ids
        console.print(
            f"Left out {np.count_nonzero(~has_user):,} users: the model was trained neither on "
            "them nor on any item of theirs. --unknown popular serves them."
        )
        return list(compress(self.users.ids, has_user))

    def _mixed(
        self,
        names: Sequence[str],
        rows: np.ndarray,
        recent: sp.csr_array,
        stranger: np.ndarray,
        k: int,
        masked: sp.csr_array,
        allowed: np.ndarray | None,
        threads: int | None,
    ) -> Lists:
        """New items join a user's vector as if they had been edges of the graph."""
        vectors = self.vectors
        own, basis = vectors.of_users(rows), vectors.basis[rows]
        fresh = (recent > basis).astype(np.float32)
        old, new = np.diff(basis.indptr)[:, None], (fresh @ vectors.has_item)[:, None]
        blended = (own * np.sqrt(old) + fresh @ self.model.fold_in) / np.sqrt(
            np.maximum(old + new, 1)
        )
        queries = np.where(new > 0, blended, own).astype(np.float32)
        ranker = _on(threads, self.ranker)
        items, scores = ranker.top_k(queries, masked, np.arange(len(rows)), k, allowed)
        if stranger.any():
            ones = np.ones((stranger.sum(), 1), np.float32)
            ranker = _on(threads, self._by_popularity)
            popular = ranker.top_k(ones, masked, stranger.nonzero()[0], k, allowed)
            items[stranger], scores[stranger] = popular
        is_folded = (new[:, 0] > 0) | ~vectors.is_trained[rows]
        sources = np.select([stranger, is_folded], ["popular", "history"], "model")
        return Lists(names, items, scores, sources.tolist())

    def similar(
        self, items: Sequence[str] | None, k: int, allowed: np.ndarray | None, threads: int | None
    ) -> Iterator[Lists]:
        """By cosine. An item with no training pair has no meaningful vector, and no neighbours."""
        names = self.items.ids if items is None else items
        rows, k = self.items.rows(names), min(k, len(self.model.items))
        if not rows.all():
            strangers = np.array(names, object)[rows == 0]
            raise UserError(f"The model does not know these items: {listing(strangers)}.")
        ranker, trained = _on(threads, self._by_cosine), self.vectors.has_item
        itself = sp.eye_array(len(trained), dtype=bool, format="csr")
        for block in _blocks(len(rows), k):
            found, scores = ranker.top_k(ranker.items[rows[block]], itself, rows[block], k, allowed)
            found[~trained[rows[block]]] = 0
            yield Lists(names[block], found, scores)
