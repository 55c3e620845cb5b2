"""Threads and memory for the kernels.

Kernels release the GIL and run on plain Python threads. Against numba's `parallel=True`, that
compiles several times as fast, and starts no second OpenMP pool to spin against torch's.

They return nothing: numba crashes if Ctrl-C arrives while it turns a result into Python objects.
"""

import math
import os
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nlgcl_recbole.group import ALONE, Group

# Below this many multiplications, waking a thread costs more than it saves.
_WORTH_A_THREAD = 400_000
# Rows differ in cost and cores in speed, so each thread takes several shares as it comes free.
SHARES_A_THREAD = 6
CACHE_LINE = 64


@cache
def _executor(workers: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits no threads."""
    return ThreadPoolExecutor(workers, thread_name_prefix="nlgcl")


def all_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    """Runs `kernel(start, stop, *args)` over fixed shares of a range, so that results repeat.

    The processes of a `group` take the shares in turn, and the caller then adds up their results.
    """

    def __init__(self, threads: int, group: Group = ALONE) -> None:
        self.threads, self.group = threads, group

    def _shares(self, work: int) -> int:
        threads = self.threads * self.group.size
        most = threads * SHARES_A_THREAD if threads > 1 else 1
        return max(1, min(most, work // _WORTH_A_THREAD))

    def evenly(self, function: Callable[..., Any], n: int, cost: int, *args: Any) -> None:
        """Each of the `n` rows takes about `cost` multiplications."""
        shares = max(1, min(self._shares(n * cost), n))
        self._run(function, [n * share // shares for share in range(shares + 1)], args)

    def by_load(
        self, function: Callable[..., Any], load: np.ndarray, cost: int, *args: Any
    ) -> None:
        """`load` is cumulative and starts at 0, as a CSR matrix's `indptr` does."""
        shares = self._shares(int(load[-1]) * cost)
        cuts = np.searchsorted(load, np.arange(1, shares) * int(load[-1]) // shares)
        self._run(function, [0, *cuts.tolist(), len(load) - 1], args)

    def _run(self, function: Callable[..., Any], bounds: Sequence[int], args: tuple) -> None:
        own = [*pairwise(bounds)][self.group.rank :: self.group.size]
        shares = deque((start, stop) for start, stop in own if start < stop)

        def work() -> None:
            while True:
                try:
                    start, stop = shares.popleft()
                except IndexError:
                    return
                function(start, stop, *args)

        helpers = range(min(self.threads, len(shares)) - 1)
        others = [_executor(self.threads - 1, os.getpid()).submit(work) for _ in helpers]
        try:
            work()
        finally:
            shares.clear()
            wait(others)
        for other in others:
            other.result()


def with_scratch(
    function: Callable[..., None], size: int, *kinds: DTypeLike
) -> Callable[..., None]:
    """Each call also gets an array of zeros of each kind, to work in."""
    return lambda *given: function(*given, *(np.zeros(size, kind) for kind in kinds))


def _within(block: np.ndarray, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    return np.ndarray(shape, dtype, block, -block.ctypes.data % CACHE_LINE)


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """It starts at a cache line: a vector that straddles two takes twice as long."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return _within(np.empty(size + CACHE_LINE, np.uint8), shape, dtype)


class Buffers:
    """Aligned arrays whose memory is reused once they are dropped.

    The system allocator returns large blocks to the kernel, and faulting them in again at each
    step costs more than the arithmetic. A slice does not keep a buffer reserved; a tensor does.

    Dropped arrays are looked for, not announced: Python ignores a Ctrl-C that lands in a finaliser.
    """

    def __init__(self) -> None:
        self._lent: defaultdict[int, list[tuple[weakref.ref, np.ndarray]]] = defaultdict(list)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        capacity = 1 << size.bit_length()
        lent = self._lent[capacity]
        free = [place for place, (holder, _) in enumerate(lent) if holder() is None]
        block = lent.pop(free[-1])[1] if free else np.empty(capacity + CACHE_LINE, np.uint8)
        array = _within(block, shape, dtype)
        lent.append((weakref.ref(array), block))
        return array

    def __reduce__(self) -> tuple[type, tuple]:
        return Buffers, ()
