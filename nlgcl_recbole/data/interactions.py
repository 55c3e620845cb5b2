"""Who took which item, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from nlgcl_recbole.data.pairs import binary_matrix
from nlgcl_recbole.settings.rules import Statistics

# A giant has more than this many times the mean user's pairs.
_GIANT = 20
# No pair counts more than this many times the median one, nor less than its inverse.
_WEIGHT_RANGE = 6


def damped(totals: np.ndarray) -> np.ndarray:
    """`log₂(1 + total / median)`, so that the unit does not matter and no pair can rule."""
    weights = np.log2(1 + totals / np.median(totals)) if len(totals) else totals
    return weights.clip(1 / _WEIGHT_RANGE, _WEIGHT_RANGE).astype(np.float32)


def first_of_each_pair(
    users: np.ndarray, items: np.ndarray, order: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """Marks the row of each pair that comes first in `order`."""
    keys = users.astype(np.int64) * (int(items.max(initial=0)) + 2) + items
    first = np.ones(len(keys), bool)
    # Sorting is several times as fast as hashing, and most tables have no repeats.
    if not np.diff(np.sort(keys)).all():
        first[order] = ~pd.Series(keys[order]).duplicated().to_numpy()
    return first


@dataclass(frozen=True, eq=False)
class Interactions:
    """A row for each event. `user_ids[code − 1]` is the id of a code; code 0 is padding."""

    user_ids: Sequence[str]
    item_ids: Sequence[str]
    users: np.ndarray
    items: np.ndarray
    # Nanoseconds since 1970 where the table holds dates, and otherwise its own numbers.
    times: np.ndarray | None = None
    # As the table gives them. Those of a pair's rows add up, and are `damped` where they are used.
    weights: np.ndarray | None = None
    # Marks each row that repeats an earlier pair; `None` where none is known to.
    is_repeat: np.ndarray | None = None

    @classmethod
    def of_pairs(
        cls, user_ids: Sequence[str], item_ids: Sequence[str], pairs: sp.csr_array
    ) -> Self:
        users, items = np.array(pairs.nonzero(), np.int64)
        return cls(user_ids, item_ids, users, items)

    def named(self) -> pd.DataFrame:
        """`user` and `item`, as the readers give them."""
        sides = {"user": (self.users, self.user_ids), "item": (self.items, self.item_ids)}
        return pd.DataFrame(
            {
                role: pd.Categorical.from_codes(codes - 1, ids)
                for role, (codes, ids) in sides.items()
            }
        )

    def __len__(self) -> int:
        return len(self.users)

    @property
    def columns(self) -> dict[str, np.ndarray]:
        names = "users", "items", "times", "weights", "is_repeat"
        return {name: column for name in names if (column := getattr(self, name)) is not None}

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, **{name: column[rows] for name, column in self.columns.items()})  # type: ignore[arg-type]

    def __add__(self, other: Self) -> Self:
        joined = {
            name: np.concatenate([c, other.columns[name]]) for name, c in self.columns.items()
        }
        return replace(self, **joined)  # type: ignore[arg-type]

    @property
    def is_plain(self) -> bool:
        return self.times is None and self.weights is None

    def distinct(self) -> Self:
        return self if self.is_repeat is None else self._merged_into(~self.is_repeat)

    def deduplicated(self) -> Self:
        """The first row of each pair, whatever `is_repeat` says."""
        return self._merged_into(first_of_each_pair(self.users, self.items))

    def _merged_into(self, rows: np.ndarray) -> Self:
        kept = replace(self, is_repeat=None)[rows]
        if self.weights is None or not len(kept):
            return kept
        return replace(kept, weights=self._totals[kept.users, kept.items])

    @property
    def _totals(self) -> sp.csr_array:
        return sp.csr_array((self.weights, (self.users, self.items)))

    @cached_property
    def pair_weights(self) -> np.ndarray | None:
        """For each entry of `matrix`."""
        return None if self.weights is None else damped(self._totals.data)

    def renumbered(self) -> Self:
        """With only the ids that occur, in the order in which they do."""
        (users, old_users), (items, old_items) = map(pd.factorize, (self.users, self.items))
        return replace(
            self,
            user_ids=[self.user_ids[code - 1] for code in old_users],
            item_ids=[self.item_ids[code - 1] for code in old_items],
            users=users + 1,
            items=items + 1,
        )

    def cropped(self) -> Self:
        """Without the ids that follow the last ones that occur."""
        users, items = self.user_ids[: self.users.max()], self.item_ids[: self.items.max()]
        return replace(self, user_ids=users, item_ids=items)

    @cached_property
    def matrix(self) -> sp.csr_array:
        """Users × items, true where there is a pair."""
        shape = len(self.user_ids) + 1, len(self.item_ids) + 1
        return binary_matrix(self.users, self.items, shape)

    @property
    def weighted_matrix(self) -> sp.csr_array | None:
        pairs, weights = self.matrix, self.pair_weights
        if weights is None:
            return None
        return sp.csr_array((weights, pairs.indices, pairs.indptr), pairs.shape)

    @cached_property
    def statistics(self) -> Statistics:
        degrees = np.bincount(self.users), np.bincount(self.items)
        users, items = (int(np.count_nonzero(side)) for side in degrees)
        giants_pairs = degrees[0][degrees[0] * users > _GIANT * len(self)].sum()
        return Statistics(len(self), users, items, int(giants_pairs))
