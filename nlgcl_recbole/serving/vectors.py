"""The vectors that are served. A node with no training pair still has its random start."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp

from nlgcl_recbole.scoring.fold_in import folded, only_items
from nlgcl_recbole.store.saved_model import SavedModel


class Vectors:
    """A user with no training pair is folded in from their held-out pairs. An item has no vector.

    `basis` holds the pairs that each user's vector stands for.
    """

    def __init__(self, model: SavedModel) -> None:
        model.require_vectors()
        self.model, train = model, model.pairs["train"]
        self.popularity = np.bincount(train.indices, minlength=train.shape[1])
        self.has_item, self.is_trained = self.popularity > 0, np.diff(train.indptr) > 0
        self.basis = train
        if not self.is_trained[1:].all():
            held_out = model.pairs["valid"] + model.pairs["test"]
            theirs = sp.diags_array(~self.is_trained, dtype=bool, format="csr") @ held_out
            self.basis = train + only_items(theirs, self.has_item).sorted_indices()
        self.has_user = np.diff(self.basis.indptr) > 0

    def of_users(self, rows: np.ndarray) -> np.ndarray:
        """Zero for a user who has none."""
        vectors, is_trained = self.model.user_vectors[rows], self.is_trained[rows]
        if not is_trained.all():
            vectors[~is_trained] = folded(self.basis[rows[~is_trained]], self.model.fold_in)
        return vectors

    @cached_property
    def users(self) -> np.ndarray:
        """Without the padding, as `items` is."""
        if self.is_trained[1:].all():
            return self.model.user_vectors[1:]
        return self.of_users(np.arange(1, len(self.is_trained)))

    @cached_property
    def items(self) -> np.ndarray:
        """Zero for an item that has none."""
        vectors, has_item = self.model.item_vectors[1:], self.has_item[1:]
        return vectors if has_item.all() else np.where(has_item[:, None], vectors, 0)
