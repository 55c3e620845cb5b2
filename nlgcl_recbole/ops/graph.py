"""The normalised user-item graph."""

import copy
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

T = TypeVar("T")


class Graph:
    """`Â = [[0, R̃], [R̃ᵀ, 0]]` with `R̃[u,i] = R[u,i] / √(d_u d_i)`; users come before items.

    `seen` is the binary user × item matrix `R`. A node of degree 0 has a zero row. In CSR order,
    the first `n_pairs` entries of `Â` are the pairs of `R`, and the rest are their mirrors.
    With `pair_weights`, those are the entries of `R`, and a degree `d` sums them.
    """

    def __init__(self, seen: sp.csr_array, pair_weights: np.ndarray | None = None) -> None:
        self.n_users, self.n_items = seen.shape
        self.n_nodes, self.n_pairs = self.n_users + self.n_items, seen.nnz
        by_item = seen.tocsc()
        self.indptr = np.concatenate([seen.indptr, by_item.indptr[1:].astype(np.int64) + seen.nnz])
        self.indices = np.concatenate([seen.indices + self.n_users, by_item.indices], dtype="int32")
        self.degree = self._normalising_degree = np.diff(self.indptr)
        self.pair_weights = pair_weights
        if pair_weights is not None:
            self._normalising_degree = np.bincount(self.indices, self._mirrored(), self.n_nodes)
        self.item_exponent = 0.5
        self.item_factors: np.ndarray | None = None
        self._derived: dict[Hashable, Any] = {}

    def _mirrored(self) -> np.ndarray:
        """The pair's weight for each entry of `Â`."""
        assert self.pair_weights is not None
        by_item = np.argsort(self.indices[: self.n_pairs], kind="stable")
        return np.concatenate([self.pair_weights, self.pair_weights[by_item]])

    @property
    def _divisors(self) -> np.ndarray:
        return np.where(self._normalising_degree > 0, self._normalising_degree, 1)

    def cached(self, key: Hashable, build: Callable[[], T]) -> T:
        """Keep a form of this graph for as long as the graph lives."""
        if key not in self._derived:
            self._derived[key] = build()
        return self._derived[key]

    def keeping(self, kept: Tensor) -> "Graph":
        """The graph of the pairs that `kept` marks, normalised by its own degrees."""
        mask = kept.cpu().numpy()
        items = self.indices[: self.n_pairs][mask] - self.n_users
        indptr = np.append(0, mask.cumsum())[self.indptr[: self.n_users + 1]]
        entries = np.ones(len(items), bool), items, indptr.astype(np.int32)
        weights = None if self.pair_weights is None else self.pair_weights[mask]
        graph = Graph(sp.csr_array(entries, (self.n_users, self.n_items)), weights)
        return graph.with_item_exponent(self.item_exponent)

    def with_item_exponent(self, exponent: float) -> "Graph":
        """Entries in proportion to `1 / (√d_u · d_i^exponent)`, with the same sum of squares."""
        if exponent == 0.5 or not self.n_pairs:
            return self
        degree = self._divisors.astype(float)
        factors = degree[self.n_users :] ** (0.5 - exponent)
        of_users = (1 / degree[: self.n_users]).repeat(self.degree[: self.n_users])
        of_users *= 1 if self.pair_weights is None else self.pair_weights**2
        squares = np.bincount(self.indices[: self.n_pairs], of_users, self.n_nodes) / degree
        by_item = squares[self.n_users :]
        graph = copy.copy(self)
        graph.item_exponent = exponent
        graph.item_factors = factors * np.sqrt(by_item.sum() / (by_item @ factors**2))
        return graph

    def entries(self, dtype: torch.dtype) -> np.ndarray:
        """Those of `Â`, in CSR order."""
        scale = torch.from_numpy(self._divisors).to(dtype).rsqrt().numpy()
        if self.item_factors is not None:
            scale[self.n_users :] *= self.item_factors
        entries = np.repeat(scale, self.degree)
        entries *= scale[self.indices]
        if self.pair_weights is not None:
            entries *= self._mirrored()
        return entries

    def weights(self, dtype: torch.dtype) -> Tensor:
        """The `entries`, kept on the CPU."""
        return self.cached(("weights", dtype), lambda: torch.from_numpy(self.entries(dtype)))

    def degrees(self, like: Tensor) -> Tensor:
        key = "degrees", like.dtype, like.device
        return self.cached(key, lambda: torch.from_numpy(self.degree).to(like))

    def edge_index(self, device: torch.device) -> Tensor:
        """Both directions of every edge, `[2, 2 · pairs]`, in CSR order."""

        def build() -> Tensor:
            rows = np.repeat(np.arange(self.n_nodes), self.degree)
            return torch.from_numpy(np.stack([rows, self.indices])).to(device)

        return self.cached(("edge_index", device), build)

    def pairs(self, device: torch.device) -> Tensor:
        """The user node and the item node of each pair, `[2, pairs]`."""
        return self.edge_index(device)[:, : self.n_pairs]

    def mirror(self, device: torch.device) -> Tensor:
        """For each entry `(v, w)`, the place of `(w, v)`."""

        def build() -> Tensor:
            return torch.from_numpy(np.argsort(self.indices, kind="stable")).to(device)

        return self.cached(("mirror", device), build)

    def __getstate__(self) -> dict[str, Any]:
        # A copy derives its own forms: its weights may differ, and CSR tensors cannot be copied.
        return self.__dict__ | {"_derived": {}}
