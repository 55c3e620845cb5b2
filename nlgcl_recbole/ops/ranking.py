"""Top-k over a table of items. It is apart from the other operations, since it needs no torch."""

from typing import Protocol

import numpy as np
import scipy.sparse as sp


class Ranker(Protocol):
    def top_k(
        self,
        queries: np.ndarray,
        masked: sp.csr_array,
        rows: np.ndarray,
        k: int,
        allowed: np.ndarray | None = None,
        threads: int | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each query's `k` best items by dot product, and their scores, best first.

        Query `q` leaves out the items in row `rows[q]` of `masked`, whose indices must be sorted.
        `allowed` replaces the ranker's own. A list that runs short ends in item 0, at `−inf`.
        """
