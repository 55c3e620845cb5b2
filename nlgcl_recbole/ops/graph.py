"""The normalised user-item graph."""

import copy
from collections.abc import Callable, Hashable
from functools import cached_property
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
        self._seen, self.pair_weights = seen, pair_weights
        of_items = np.bincount(seen.indices, minlength=self.n_items)
        self.degree = self._normalising_degree = np.concatenate([np.diff(seen.indptr), of_items])
        self.indptr = np.append(0, self.degree.cumsum())
        if pair_weights is not None:
            weighted = self._with_entries(pair_weights.astype(float))
            self._normalising_degree = np.concatenate([weighted.sum(1), weighted.sum(0)])
        self.item_exponent = 0.5
        self.item_factors: np.ndarray | None = None
        self._derived: dict[Hashable, Any] = {}

    def _with_entries(self, entries: np.ndarray) -> sp.csr_array:
        return sp.csr_array((entries, self._seen.indices, self._seen.indptr), self._seen.shape)

    @cached_property
    def indices(self) -> np.ndarray:
        """The column of each entry of `Â`."""
        sides = self._seen.indices + self.n_users, self._seen.tocsc().indices
        return np.concatenate(sides, dtype="int32")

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
        items = self._seen.indices[mask]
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
        by_item = np.bincount(self._seen.indices, of_users, self.n_items) / degree[self.n_users :]
        graph = copy.copy(self)
        graph.item_exponent = exponent
        graph.item_factors = factors * np.sqrt(by_item.sum() / (by_item @ factors**2))
        return graph

    def normalised_pairs(self, dtype: torch.dtype) -> sp.csr_array:
        """`R̃`."""
        scale = torch.from_numpy(self._divisors).to(dtype).rsqrt().numpy()
        of_users, of_items = np.split(scale, [self.n_users])
        if self.item_factors is not None:
            of_items *= self.item_factors
        entries = of_users.repeat(self.degree[: self.n_users])
        entries *= of_items[self._seen.indices]
        if self.pair_weights is not None:
            entries *= self.pair_weights
        return self._with_entries(entries)

    def weights(self, dtype: torch.dtype) -> Tensor:
        """The entries of `Â` in CSR order, on the CPU."""

        def build() -> Tensor:
            pairs = self.normalised_pairs(dtype)
            return torch.from_numpy(np.concatenate([pairs.data, pairs.tocsc().data]))

        return self.cached(("weights", dtype), build)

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
