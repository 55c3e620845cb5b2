"""The normalised user-item graph."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

T = TypeVar("T")


class Graph:
    """`Â = [[0, R̃], [R̃ᵀ, 0]]` with `R̃[u,i] = R[u,i] / √(d_u d_i)`; users come before items.

    `seen` is the binary user × item matrix `R`. A node of degree 0 has a zero row.
    """

    def __init__(self, seen: sp.csr_array) -> None:
        self.n_users, self.n_items = seen.shape
        self.n_nodes = self.n_users + self.n_items
        by_item = seen.tocsc()
        self.indptr = np.concatenate([seen.indptr, by_item.indptr[1:].astype(np.int64) + seen.nnz])
        self.indices = np.concatenate([seen.indices + self.n_users, by_item.indices], dtype="int32")
        self.degree = np.diff(self.indptr)
        self._derived: dict[Hashable, Any] = {}

    def cached(self, key: Hashable, build: Callable[[], T]) -> T:
        """Keep a form of this graph for as long as the graph lives."""
        if key not in self._derived:
            self._derived[key] = build()
        return self._derived[key]

    def weights(self, dtype: torch.dtype) -> Tensor:
        """The entries of `Â` in CSR order, on the CPU."""

        def build() -> Tensor:
            scale = torch.from_numpy(self.degree).clamp(min=1).to(dtype).rsqrt().numpy()
            return torch.from_numpy(np.repeat(scale, self.degree) * scale[self.indices])

        return self.cached(("weights", dtype), build)

    def edge_index(self, device: torch.device) -> Tensor:
        """Both directions of every edge, `[2, 2 · pairs]`, in CSR order."""

        def build() -> Tensor:
            rows = np.repeat(np.arange(self.n_nodes), self.degree)
            return torch.from_numpy(np.stack([rows, self.indices])).to(device)

        return self.cached(("edge_index", device), build)

    def __getstate__(self) -> dict[str, Any]:
        # RecBole deep-copies models, and sparse CSR tensors cannot be copied that way.
        return self.__dict__ | {"_derived": {}}
