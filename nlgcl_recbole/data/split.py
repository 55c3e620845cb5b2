"""The train, validation and test parts of some interactions."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import scipy.sparse as sp

from nlgcl_recbole.data.interactions import Interactions
from nlgcl_recbole.data.pairs import checksum, json_array, pair_arrays

PARTS = ("train", "valid", "test")


@dataclass(frozen=True, eq=False)
class Split:
    """The parts share their ids, and no pair is in them twice."""

    train: Interactions
    valid: Interactions
    test: Interactions

    def __iter__(self) -> Iterator[Interactions]:
        return iter((self.train, self.valid, self.test))

    @property
    def pairs(self) -> dict[str, sp.csr_array]:
        return {name: getattr(self, name).matrix for name in PARTS}

    @property
    def sizes(self) -> dict[str, int]:
        return {name: len(getattr(self, name)) for name in PARTS}

    @cached_property
    def checksum(self) -> str:
        """Of the ids, and of each part's pairs, times and weights."""
        arrays = pair_arrays(self.pairs)
        for name, part in zip(PARTS, self, strict=True):
            columns = part.columns.items()
            arrays |= {f"{name}/{k}": c for k, c in columns if k in ("times", "weights")}
        return checksum(arrays | {"ids": json_array([self.train.user_ids, self.train.item_ids])})

    def for_refit(self, keeps_test: bool) -> Self:
        """The validation pairs join the training pairs; so do the test pairs, unless kept."""
        train, none = self.train + self.valid, self.valid[:0]
        if keeps_test:
            return type(self)(train, none, self.test)
        return type(self)(train + self.test, none, none)
