"""Who took which item, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp

from nlgcl_recbole.data.pairs import binary_matrix
from nlgcl_recbole.settings.rules import Statistics

# A giant has more than this many times the mean user's pairs.
_GIANT = 20


@dataclass(frozen=True, eq=False)
class Interactions:
    """A row for each event. `user_ids[code − 1]` is the id of a code; code 0 is padding."""

    user_ids: Sequence[str]
    item_ids: Sequence[str]
    users: np.ndarray
    items: np.ndarray
    # Nanoseconds since 1970 where the table holds dates, and otherwise its own numbers.
    times: np.ndarray | None = None
    weights: np.ndarray | None = None
    # Marks each row that repeats an earlier pair; `None` where none is known to.
    is_repeat: np.ndarray | None = None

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

    def distinct(self) -> Self:
        return self if self.is_repeat is None else replace(self, is_repeat=None)[~self.is_repeat]

    @cached_property
    def matrix(self) -> sp.csr_array:
        """Users × items, true where there is a pair."""
        shape = len(self.user_ids) + 1, len(self.item_ids) + 1
        return binary_matrix(self.users, self.items, shape)

    @cached_property
    def statistics(self) -> Statistics:
        degrees = np.bincount(self.users), np.bincount(self.items)
        users, items = (int(np.count_nonzero(side)) for side in degrees)
        giants_pairs = degrees[0][degrees[0] * users > _GIANT * len(self)].sum()
        return Statistics(len(self), users, items, int(giants_pairs))
