"""Top-k lists for trained users, for users known by their history, and for strangers."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from nlgcl_recbole.data.columns import listing
from nlgcl_recbole.host.console import console
from nlgcl_recbole.host.errors import UserError
from nlgcl_recbole.ops.numba.runtime import Workers
from nlgcl_recbole.ops.numba.topk import Ranker
from nlgcl_recbole.serving.ids import IdMap, pairs_by_id
from nlgcl_recbole.serving.lists import Lists
from nlgcl_recbole.serving.saved import SavedModel

_ROWS_A_BLOCK = 1 << 19


class History(NamedTuple):
    """A row for each user of a history table, after an empty row 0."""

    users: IdMap
    items: sp.csr_array
    # Those items, and the ones that the user rated too low to count.
    seen: sp.csr_array


def _check_k(k: Any) -> None:
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
        raise UserError(f"k must be a whole number of at least 1, not {k!r}.")


def _blocks(n: int, k: int) -> Iterator[slice]:
    """At least one, so that an empty result still has its columns."""
    size = max(1, min(_ROWS_A_BLOCK // k, 1 << 15))
    return (slice(low, low + size) for low in range(0, max(n, 1), size))


class Recommender:
    def __init__(self, model: SavedModel, threads: int | None) -> None:
        self.model = model
        self.users, self.items = IdMap(model.users), IdMap(model.items)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.workers = Workers(threads or cores or 1)
        self.ranker = Ranker(model.item_vectors, self.workers)
        train = model.pairs["train"]
        self.masks = {
            "all": sum(model.pairs.values(), model.filtered),
            "train": train,
            "none": sp.csr_array(train.shape, dtype=bool),
        }

    @cached_property
    def popularity(self) -> np.ndarray:
        return np.bincount(self.model.pairs["train"].indices, minlength=len(self.items.by_row))

    @cached_property
    def _by_popularity(self) -> Ranker:
        share = self.popularity / len(self.model.users)
        return Ranker(share.astype(np.float32)[:, None], self.workers)

    @cached_property
    def _by_cosine(self) -> Ranker:
        vectors = self.model.item_vectors
        norms = np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
        return Ranker(vectors / norms, self.workers)

    def history(self, pairs: pd.DataFrame, filtered: pd.DataFrame) -> tuple[History, int]:
        """Also the number of pairs whose item the model does not know."""
        users = IdMap(pairs["user"].cat.categories.tolist())
        liked, known = (pairs_by_id(table, users, self.items) for table in (pairs, filtered))
        unknown = np.count_nonzero(self.items.rows_of_column(pairs["item"]) == 0)
        return History(users, liked, liked + known), int(unknown)

    def allowed(self, allow: Sequence[str] | None, deny: Sequence[str] | None) -> np.ndarray | None:
        """Ids that the model does not know can be neither recommended nor left out."""
        if allow is None and deny is None:
            return None
        allowed = np.full(len(self.items.by_row), allow is None)
        if allow is not None:
            allowed[self.items.rows(allow)] = True
            if allow and not allowed[1:].any():
                raise UserError(f"The model knows none of the allowed items: {listing(allow)}.")
        if deny is not None:
            denied = self.items.rows(deny)
            allowed[denied] = False
            if deny and not denied.any():
                console.print(f"The model knows none of the denied items: {listing(deny)}.")
        allowed[0] = False
        return allowed

    def recommend(
        self,
        users: Sequence[str] | None,
        k: int,
        exclude: str,
        history: History | None,
        allowed: np.ndarray | None,
        unknown: str,
    ) -> Iterator[Lists]:
        _check_k(k)
        if exclude not in self.masks:
            raise UserError(f"exclude must be all, train or none, not {exclude!r}.")
        if unknown not in ("error", "popular"):
            raise UserError(f"unknown must be error or popular, not {unknown!r}.")
        everyone = history.users if history else self.users
        names = everyone.ids if users is None else users
        rows, k = self.users.rows(names), min(k, len(self.model.items))
        if history is None and unknown == "error" and rows.all():
            for block in _blocks(len(rows), k):
                queries, mask = self.model.user_vectors[rows[block]], self.masks[exclude]
                yield Lists(
                    names[block], *self.ranker.top_k(queries, mask, rows[block], k, allowed)
                )
            return

        history = history or History(IdMap([]), *[self.masks["none"][:1]] * 2)
        history_rows = history.users.rows(names)
        recent, seen = history.items[history_rows], history.seen[history_rows]
        stranger = (rows == 0) & (recent @ (self.popularity > 0) == 0)
        if unknown == "error" and stranger.any():
            raise UserError(
                f"The model does not know {stranger.sum():,} of the users, nor any item of "
                f"theirs: {listing(np.array(names, object)[stranger])}. Give their items with "
                "--history, or ask for popular items with --unknown popular."
            )
        for block in _blocks(len(rows), k):
            masked = self.masks[exclude][rows[block]]
            masked = (masked if exclude == "none" else masked + seen[block]).sorted_indices()
            lists = self._mixed(
                names[block], rows[block], recent[block], stranger[block], k, masked, allowed
            )
            yield lists if unknown == "popular" else lists._replace(sources=None)

    def _mixed(
        self,
        names: Sequence[str],
        rows: np.ndarray,
        recent: sp.csr_array,
        stranger: np.ndarray,
        k: int,
        masked: sp.csr_array,
        allowed: np.ndarray | None,
    ) -> Lists:
        """New items join a user's vector as if they had been edges of the graph."""
        model = self.model
        trained = model.pairs["train"][rows]
        fresh = (recent > trained).astype(np.float32)
        old, new = np.diff(trained.indptr)[:, None], (fresh @ (self.popularity > 0))[:, None]
        blended = (model.user_vectors[rows] * np.sqrt(old) + fresh @ model.fold_in) / np.sqrt(
            np.maximum(old + new, 1)
        )
        queries = np.where(new > 0, blended, model.user_vectors[rows]).astype(np.float32)
        items, scores = self.ranker.top_k(queries, masked, np.arange(len(rows)), k, allowed)
        if stranger.any():
            ones = np.ones((stranger.sum(), 1), np.float32)
            popular = self._by_popularity.top_k(ones, masked, stranger.nonzero()[0], k, allowed)
            items[stranger], scores[stranger] = popular
        sources = np.select([stranger, new[:, 0] > 0], ["popular", "history"], "model")
        return Lists(names, items, scores, sources.tolist())

    def similar(
        self, items: Sequence[str] | None, k: int, allowed: np.ndarray | None
    ) -> Iterator[Lists]:
        """By cosine. An item with no training pair has no meaningful vector, and no neighbours."""
        _check_k(k)
        names = self.items.ids if items is None else items
        rows, k = self.items.rows(names), min(k, len(self.model.items))
        if not rows.all():
            strangers = np.array(names, object)[rows == 0]
            raise UserError(f"The model does not know these items: {listing(strangers)}.")
        ranker, trained = self._by_cosine, self.popularity > 0
        allowed = trained if allowed is None else trained & allowed
        itself = sp.eye_array(len(trained), dtype=bool, format="csr")
        for block in _blocks(len(rows), k):
            found, scores = ranker.top_k(ranker.items[rows[block]], itself, rows[block], k, allowed)
            found[~trained[rows[block]]] = 0
            yield Lists(names[block], found, scores)
