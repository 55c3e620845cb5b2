"""The processes that share one training. Usually there is one, and nothing to exchange.

All of a group must make the same calls in the same order. `workers/distributed.py` has the real
exchanges; this module needs no torch, since ranking uses it too.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")


class Group:
    """The process of rank 0 is the first. It alone reads the data and writes the run."""

    rank, size = 0, 1
    # Among the processes of this machine.
    local_rank, local_size = 0, 1
    # Of each process, unless the user gives a number.
    threads: int | None = None

    def value_of(self, rank: int, value: T) -> T:
        """The `value` that the process of this rank passes."""
        return value

    def first(self, value: T) -> T:
        """For what steers a loop: clocks and the last bits of a sum differ between machines."""
        return self.value_of(0, value)

    def each(self, value: T) -> list[T]:
        """Every process's `value`, by rank."""
        return [self.value_of(rank, value) for rank in range(self.size)]

    def add_up(self, *arrays: Any) -> None:
        """Replace each contiguous array or tensor by its sum over the processes."""

    def exchange(
        self, sent: Any, sizes: Sequence[int], received: Any, due: Sequence[int]
    ) -> Callable[[], object]:
        """Cut the flat tensor `sent` by `sizes`, and send a piece to each process.

        Their pieces for this one, whose sizes are `due`, fill `received`. That goes on in the
        background, and what is returned waits for it.
        """
        return partial(received.copy_, sent)

    def run(self, own: Callable[[], T], theirs: Callable[[], object]) -> T:
        """On the first process: call `own`, while each of the others calls `theirs`."""
        self.first(theirs)
        with self.at_work():
            return own()

    @contextmanager
    def at_work(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


ALONE = Group()
_current = ContextVar("group", default=ALONE)


def current_group() -> Group:
    """The group within its `run`, and otherwise this process alone."""
    return _current.get()
