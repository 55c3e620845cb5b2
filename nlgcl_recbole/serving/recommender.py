"""Top-k lists for trained users, for users known by their history, and for strangers."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from nlgcl_recbole.console import console
from nlgcl_recbole.data.id_map import IdMap, pairs_by_id
from nlgcl_recbole.data.pairs import binary_matrix
from nlgcl_recbole.data.readers.columns import listing
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.serving.known import learnt_rows
from nlgcl_recbole.serving.lists import Lists, blocks
from nlgcl_recbole.serving.neighbours import Neighbours
from nlgcl_recbole.serving.request import Request, on_cluster
from nlgcl_recbole.store.saved_model import SavedModel


class History(NamedTuple):
    """A row for each user of a history table, after an empty row 0."""

    users: IdMap
    items: sp.csr_array
    # Those items, and the ones that a rating, a label or a quantity ruled out.
    seen: sp.csr_array


class Candidates(NamedTuple):
    """A row of items to rank for each user of a table, after an empty row 0."""

    users: IdMap
    items: sp.csr_array


def _say_dropped(is_dropped: np.ndarray, why: str) -> None:
    if count := np.count_nonzero(is_dropped):
        console.print(f"Dropped {count:,} rows: {why}")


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
    def near_items(self) -> Neighbours:
        return Neighbours("item", self.items, self.scorer.item_vectors, self.has_item)

    @cached_property
    def near_users(self) -> Neighbours:
        vectors = self.scorer.vectors_of(np.arange(len(self.model.users) + 1))
        return Neighbours("user", self.users, vectors, self.scorer.has_user)

    def _users_of(self, pairs: pd.DataFrame) -> IdMap:
        return IdMap(self.users.as_stored(pairs["user"].cat.categories.tolist()))

    def history(self, pairs: pd.DataFrame, filtered: pd.DataFrame) -> History:
        users = self._users_of(pairs)
        liked = pairs_by_id(pairs, users, self.items)
        seen = liked + pairs_by_id(filtered, users, self.items) if len(filtered) else liked
        _say_dropped(
            self.items.rows_of_column(pairs["item"]) == 0, "the model does not know the item"
        )
        return History(users, liked, seen)

    def candidates(self, pairs: pd.DataFrame) -> Candidates:
        users, items = self._users_of(pairs), pairs["item"].array
        # An empty id has the code −1, and so gets the empty row.
        rows = pairs["user"].array.codes.astype(np.int32) + 1
        is_empty = (rows == 0) | (items.codes < 0)
        columns = learnt_rows(self.items, items, self.has_item)
        _say_dropped(is_empty, "the candidate has no user or no item id")
        _say_dropped(~is_empty & (columns == 0), "the model was not trained on the candidate item")
        is_kept, shape = (rows > 0) & (columns > 0), (len(users.ids) + 1, len(self.has_item))
        return Candidates(users, binary_matrix(rows[is_kept], columns[is_kept], shape))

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
        candidates: Candidates | None,
        explains: bool,
        ray: str | None = None,
    ) -> Iterator[Lists]:
        if (names := users) is None:
            table = candidates or history
            names = table.users.ids if table else self._everyone(unknown)
        scorer, mask = self.scorer, self.masks[exclude]
        codes, k = self.users.rows(names), min(k, len(self.model.items))
        recent = seen = None
        if history:
            rows = history.users.rows(names)
            recent, seen = history.items[rows], None if exclude == "none" else history.seen[rows]
        if exclude == "all" and self._outsiders.ids and not codes.all():
            theirs = self.model.ruled_out.outsiders_pairs[self._outsiders.rows(names)]
            seen = theirs if seen is None else seen + theirs
        is_stranger = scorer.strangers(codes, recent)
        if unknown == "error" and is_stranger.any():
            raise UserError(
                f"The model was not trained on {is_stranger.sum():,} of the users, nor on any item "
                f"of theirs: {listing(np.array(names, object)[is_stranger])}. Give their items "
                "with --history, or ask for popular items with --unknown popular."
            )
        if candidates:
            # A large `k` asks for all of them, and should not cost a row as wide as the catalogue.
            k = min(k, max(1, np.diff(candidates.items.indptr).max()))
        listed = candidates.items[candidates.users.rows(names)] if candidates else None
        request = Request(
            scorer, mask, codes, k, allowed, threads, recent, seen, listed, unknown, explains
        )
        parts = list(blocks(len(codes), k))
        answers = on_cluster(ray, request, parts) if ray else map(request.lists, parts)
        for block, lists in zip(parts, answers, strict=True):
            yield lists._replace(owners=names[block])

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
