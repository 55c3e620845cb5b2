"""The forms of NLGCL's contrast. `docs/method.md` says why there are three.

Below, `s(a, b) = cos(a, b) / τ`, and `uᵍ` is the user's row of layer `g`. `L_item` is `L_user` with
users and items swapped.
"""

from typing import Any

import torch
from torch import Tensor

from nlgcl_recbole.models.batch import Batch, draw, focused, tally
from nlgcl_recbole.ops import devices
from nlgcl_recbole.ops.graph import Graph
from nlgcl_recbole.ops.interface import Ops, Positives, Softmax

# Each subclass of `ContrastForm`, under its name in lower case.
FORMS: dict[str, type["ContrastForm"]] = {}
# The authors' batch size and G, which keep `cl_reg` on the scale of their code.
_AUTHORS_SCALE = 4096 * 2


class ContrastForm:
    """One batch's contrast, for any two neighbouring layers. A form overrides what it changes.

    By default, each pair of the batch is a positive, and the batch's nodes are the candidates.
    `scores` holds the model's score of each pair.
    """

    # `False` propagates to every node, not only to the batch's.
    compact: bool | None = None
    # For the estimate of memory: what it holds for each training pair, and whether it draws.
    bytes_a_pair, draws = 0, False

    def __init_subclass__(cls) -> None:
        FORMS[cls.__name__.lower()] = cls

    def __init__(self, settings: Any, graph: Graph, batch: Batch, scores: Tensor) -> None:
        self.settings, self.graph, self.batch = settings, graph, batch
        self.n_rows = graph.n_nodes if batch.nodes is None else len(batch.nodes)
        self.shares, self.side_weights = self.pair_shares(scores), self.weights()
        # The distinct users and their weights, then the items and theirs.
        self.anchors: list[tuple[Tensor, Tensor]] = []
        sides = (batch.users, graph.n_users), (batch.items, graph.n_items)
        for (column, most), weight in zip(sides, self.side_weights, strict=True):
            ids, _ = tally(column, self.n_rows, most)
            summed = scores.new_zeros(self.n_rows).index_add_(0, column, self.shares)
            self.anchors.append((ids, self.anchor_shares(summed.index_select(0, ids)) * weight))
        self.pairs = self.positives()

    def weights(self) -> tuple[float, float]:
        """Of the terms anchored on users, and on items. Here `w = 4096 · 2 / G`."""
        scale = self.settings.cl_reg * (_AUTHORS_SCALE / self.settings.groups)
        return scale * self.settings.alpha, scale * (1 - self.settings.alpha)

    def pair_shares(self, scores: Tensor) -> Tensor:
        """Each pair's share of a mean over the batch."""
        return torch.ones_like(scores) / len(scores)

    def anchor_shares(self, of_its_pairs: Tensor) -> Tensor:
        return of_its_pairs

    def positives(self) -> Positives:
        users, items = self.batch.users, self.batch.items
        weights = torch.cat([self.shares * weight for weight in self.side_weights])
        ends = torch.cat([users, items, users])
        return Positives(ends[: len(weights)], ends[len(users) :], weights)

    def pools(self) -> tuple[Tensor, Tensor]:
        """The users and the items that can be candidates, with repeats."""
        return self.batch.users, self.batch.items

    def candidates(self, pool: Tensor, n_anchors: int) -> tuple[Tensor, Tensor | None]:
        """A row of candidates for each run of anchors, and how often each one counts."""
        if not devices.is_cpu(pool.device) and len(pool) <= self.n_rows:
            return pool[None], None
        ids, counts = tally(pool, self.n_rows, self.n_rows)
        return ids[None], counts[None]

    def loss(self, ops: Ops, lower: Tensor, upper: Tensor) -> Tensor:
        users, items = self.pools()
        is_entire = self.settings.nl_scope == "entire"
        pools = [torch.cat([users, items])] * 2 if is_entire else [items, users]
        softmaxes = [
            Softmax(ids, weights, *self.candidates(pool, len(ids)))
            for (ids, weights), pool in zip(self.anchors, pools, strict=True)
        ]
        return ops.contrast(lower, upper, self.pairs, softmaxes, self.settings.cl_temp)


class Exact(ContrastForm):
    """The paper's equations, as a mean over the batch's distinct users.

    L_user = −mean_{i∈N(u)} s(uᵍ, iᵍ⁺¹) + log Σ_{c∈scope} exp s(uᵍ, cᵍ⁺¹)
    """

    compact, bytes_a_pair = False, 150

    def anchor_shares(self, of_its_pairs: Tensor) -> Tensor:
        return of_its_pairs.sign() / of_its_pairs.sign().sum()

    def positives(self) -> Positives:
        """Each anchor's weight, shared equally among all of its edges."""
        anchors, weights = map(torch.cat, zip(*self.anchors, strict=True))
        rows, columns = self.graph.edge_index(anchors.device)
        degree = self.graph.degrees(weights)
        of_an_edge = torch.zeros_like(degree).index_add_(0, anchors, weights) / degree
        edges = rows, columns, of_an_edge.index_select(0, rows)
        if devices.is_cpu(anchors.device):
            kept = edges[2].nonzero()[:, 0]
            return Positives(*(part[kept] for part in edges))
        return Positives(*edges)

    def pools(self) -> tuple[Tensor, Tensor]:
        nodes = torch.arange(self.graph.n_nodes, device=self.shares.device)
        return nodes[1 : self.graph.n_users], nodes[self.graph.n_users + 1 :]


class Sampled(ContrastForm):
    """An estimate of the exact form, as a mean over the batch's pairs.

    L_user = −s(uᵍ, iᵍ⁺¹) + log Σ_{c∈draw} exp s(uᵍ, cᵍ⁺¹)
    """

    draws = True

    def pair_shares(self, scores: Tensor) -> Tensor:
        return focused(scores, self.settings.nl_focus)

    def candidates(self, pool: Tensor, n_anchors: int) -> tuple[Tensor, None]:
        settings = self.settings
        return draw(pool, n_anchors, settings.nl_candidates, settings.nl_anchors_per_draw), None


class Official(ContrastForm):
    """What the authors' code computes, as a sum over the batch's pairs. The item is the anchor.

    L_user = −s(iᵍ⁺¹, uᵍ) + log Σ_{u'∈batch} exp s(iᵍ⁺¹, u'ᵍ)
    """

    def weights(self) -> tuple[float, float]:
        scale, of_users = self.settings.cl_reg * self.batch.size, 1 - self.settings.alpha
        return scale * of_users, scale * (1 - of_users)

    def loss(self, ops: Ops, lower: Tensor, upper: Tensor) -> Tensor:
        return super().loss(ops, upper, lower)


# On a GPU these read no value, so that their steps can be recorded and replayed.
FIXED_FORMS = Exact, Sampled, Official
