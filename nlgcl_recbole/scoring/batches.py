"""Work on many users, in batches of bounded size, on several threads."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from nlgcl_recbole.ops.numba.runtime import Workers, all_cores

# In numbers held at once. A batch of this size mostly stays in cache.
_LOAD_A_BATCH = 1 << 20


def in_batches(work: Callable[[slice], None], loads: np.ndarray, threads: int | None) -> None:
    """`loads` says roughly how many numbers each user takes. No user is split."""
    starts = np.flatnonzero(np.diff(loads.cumsum(dtype=np.int64) // _LOAD_A_BATCH, prepend=-1))
    batches = [slice(*ends) for ends in pairwise([*starts.tolist(), len(loads)])]

    def run(start: int, stop: int) -> None:
        for batch in batches[start:stop]:
            work(batch)

    Workers(threads or all_cores()).evenly(run, len(batches), _LOAD_A_BATCH)
