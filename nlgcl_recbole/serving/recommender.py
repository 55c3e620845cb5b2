"""Top-k lists for trained users, for users known by their history, and for strangers."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from nlgcl_recbole.console import console
from nlgcl_recbole.data.id_map import IdMap, pairs_by_id
from nlgcl_recbole.data.readers.columns import listing
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.ops.numba.topk import Ranker
from nlgcl_recbole.serving.lists import Lists
from nlgcl_recbole.store.saved_model import SavedModel

_ROWS_A_BLOCK = 1 << 19


class History(NamedTuple):
    """A row for each user of a history table, after an empty row 0."""

    users: IdMap
    items: sp.csr_array
    # Those items, and the ones that a rating, a label or a quantity ruled out.
    seen: sp.csr_array


def _blocks(n: int, k: int) -> Iterator[slice]:
    """At least one, so that an empty result still has its columns."""
    size = max(1, min(_ROWS_A_BLOCK // k, 1 << 15))
    return (slice(low, low + size) for low in range(0, max(n, 1), size))


class Recommender:
    def __init__(self, model: SavedModel) -> None:
        self.model, self.scorer = model, model.served_scorer()
        self.users, self.items = IdMap(model.users), IdMap(model.items)
        self.has_item = self.scorer.trained.has_item

    @cached_property
    def masks(self) -> dict[str, sp.csr_array]:
        model, train = self.model, self.model.pairs["train"]
        return {
            "all": sum(model.pairs.values(), model.ruled_out.pairs),
            "train": train + model.past.pairs,
            "none": sp.csr_array(train.shape, dtype=bool),
        }

    @cached_property
    def _outsiders(self) -> IdMap:
        return IdMap(self.model.ruled_out.outsiders)

    @cached_property
    def _has_vector(self) -> np.ndarray:
        """The blend also ranks items that came after the model's training pairs."""
        return self.has_item & self.scorer.item_vectors.any(1)

    @cached_property
    def _by_cosine(self) -> Ranker:
        vectors = self.scorer.item_vectors
        norms = np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
        return Ranker(vectors / norms, self._has_vector)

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
        allowed = self.has_item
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
        scorer, mask = self.scorer, self.masks[exclude]
        codes, k = self.users.rows(names), min(k, len(self.model.items))
        top_k = partial(scorer.top_k, k=k, allowed=allowed, threads=threads)
        if history is None and unknown == "error" and scorer.has_user[codes].all():
            for block in _blocks(len(codes), k):
                yield Lists(names[block], *top_k(codes[block], mask))
            return

        history = history or History(IdMap([]), *[self.masks["none"][:1]] * 2)
        history_rows = history.users.rows(names)
        recent, seen = history.items[history_rows], history.seen[history_rows]
        if exclude == "all" and self._outsiders.ids and not codes.all():
            seen = seen + self.model.ruled_out.outsiders_pairs[self._outsiders.rows(names)]
        is_stranger = scorer.strangers(codes, recent)
        if unknown == "error" and is_stranger.any():
            raise UserError(
                f"The model was not trained on {is_stranger.sum():,} of the users, nor on any item "
                f"of theirs: {listing(np.array(names, object)[is_stranger])}. Give their items "
                "with --history, or ask for popular items with --unknown popular."
            )
        for block in _blocks(len(codes), k):
            own, sources = codes[block], None
            masked = (mask[own] if exclude == "none" else mask[own] + seen[block]).sorted_indices()
            ranking = top_k(own, masked, rows=np.arange(len(own)), recent=recent[block])
            if unknown == "popular":
                is_folded = (recent[block] > scorer.basis[own]) @ self.has_item
                kinds = [is_stranger[block], is_folded | ~scorer.trained.has_user[own]]
                sources = np.select(kinds, ["popular", "history"], "model").tolist()
            yield Lists(names[block], *ranking, sources)

    def _everyone(self, unknown: str) -> Sequence[str]:
        """Nobody asked for a stranger by name, so one of them does not stop the rest."""
        has_user = self.scorer.has_user[1:]
        if unknown == "popular" or has_user.all():
            return self.users.ids
        console.print(
            f"Left out {np.count_nonzero(~has_user):,} users: the model was trained neither on "
            "them nor on any item of theirs. --unknown popular serves them."
        )
        return list(compress(self.users.ids, has_user))

    def similar(
        self, items: Sequence[str] | None, k: int, allowed: np.ndarray | None, threads: int | None
    ) -> Iterator[Lists]:
        """By cosine. An item with no training pair has no meaningful vector, and no neighbours."""
        names = self.items.ids if items is None else items
        rows, k = self.items.rows(names), min(k, len(self.model.items))
        if not rows.all():
            strangers = np.array(names, object)[rows == 0]
            raise UserError(f"The model does not know these items: {listing(strangers)}.")
        ranker, trained = self._by_cosine, self._has_vector
        allowed = None if allowed is None else allowed & trained
        itself = sp.eye_array(len(trained), dtype=bool, format="csr")
        for block in _blocks(len(rows), k):
            own = rows[block]
            found, scores = ranker.top_k(ranker.items[own], itself, own, k, allowed, threads)
            found[~trained[own]] = 0
            yield Lists(names[block], found, scores)
