"""IMP-GCN's subgraphs, as one graph that is made on the model's device."""

from typing import Any

import torch
from torch import Tensor

from nlgcl_recbole.ops import devices
from nlgcl_recbole.ops.graph import Graph


class GroupedGraph(Graph):
    """`whole`, with a copy of the items for each group. A user links to their own group's copy.

    It serves `ops.product` only. Away from a CPU its CSR arrays are tensors, so that a step
    neither waits for the device nor uploads a graph.
    """

    def __init__(self, whole: Graph, weights: Tensor, groups: Tensor, n_groups: int) -> None:
        self.n_users, self.n_items = whole.n_users, n_groups * whole.n_items
        self.n_nodes, self.n_pairs = self.n_users + self.n_items, whole.n_pairs
        rows, columns = (side.chunk(2) for side in whole.edge_index(groups.device))
        of_pairs, of_mirrors = (groups.index_select(0, users) for users in (rows[0], columns[1]))
        # A stable sort keeps each copy's entries in CSR order.
        order = of_mirrors.short().argsort(stable=True)

        def entries(pairs: Tensor, mirrors: Tensor) -> Tensor:
            return torch.cat([pairs, mirrors.index_select(0, order)])

        self._rows = entries(rows[0], rows[1].add(of_mirrors, alpha=whole.n_items))
        self._columns = entries(columns[0].add(of_pairs, alpha=whole.n_items), columns[1])
        self._weights, self._derived = entries(*weights.chunk(2)), {}
        indptr = torch.searchsorted(
            self._rows, torch.arange(self.n_nodes + 1, device=groups.device)
        )
        arrays: list[Any] = [indptr, self._columns.int(), indptr.diff()]
        is_cpu = devices.is_cpu(groups.device)
        self.indptr, self.indices, self.degree = (a.numpy() if is_cpu else a for a in arrays)

    def weights(self, dtype: torch.dtype) -> Tensor:
        return self._weights.to(dtype)

    def edge_index(self, device: torch.device) -> Tensor:
        return self.cached("edge_index", lambda: torch.stack([self._rows, self._columns]))
