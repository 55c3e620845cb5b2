"""The train, validation and test parts of some interactions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Self

import scipy.sparse as sp

from nlgcl_recbole.data.interactions import Interactions
from nlgcl_recbole.data.pairs import checksum, json_array, pair_arrays

PARTS = ("train", "valid", "test")


@dataclass(frozen=True, eq=False)
class Split:
    """The parts share their ids, and hold no pair twice. Unless `repeats`, no two share a pair.

    Under the setting `keep_repeats`, they may hold a pair any number of times, as RecBole's do.
    """

    train: Interactions
    valid: Interactions
    test: Interactions
    # The events, with their repeats, up to the end of each part; where the parts do not give them.
    pasts: tuple[Interactions, ...] = ()
    repeats: bool = False
    # Whether each part follows the one before in time. Later users and items then have later codes.
    is_future: bool = False
    # The rows that the parts were made from, where they say more than the pairs and `pasts` do.
    log: Interactions | None = None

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
        if self.pasts:
            arrays |= {f"events/{k}": column for k, column in self.pasts[-1].columns.items()}
        return checksum(arrays | {"ids": json_array([self.train.user_ids, self.train.item_ids])})

    def past(self, n_parts: int) -> Interactions:
        """The events of the first parts."""
        return self.pasts[n_parts - 1] if self.pasts else reduce(add, list(self)[:n_parts])

    @property
    def events(self) -> Interactions | None:
        """Every event, where the pairs alone do not give them."""
        return self.log or (self.pasts[-1] if self.pasts else None)

    @cached_property
    def learnt_from(self) -> Interactions:
        """`train`, with no row in the model for a user or an item that is yet to come."""
        return self.train.cropped() if self.is_future else self.train

    def for_refit(self, keeps_test: bool) -> Self:
        """The validation pairs join the training pairs; so do the test pairs, unless kept."""
        events = self.past(2 if keeps_test else 3)
        events = events.renumbered() if self.is_future and not keeps_test else events
        train = events.deduplicated() if self.pasts else events
        test = self.test if keeps_test else train[:0]
        return replace(self, train=train, valid=train[:0], test=test, pasts=(events, events))
