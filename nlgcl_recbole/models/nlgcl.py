"""NLGCL (Xu et al., RecSys 2025). `docs/method.md` explains the three forms."""

from itertools import pairwise

import torch
from recbole.data.interaction import Interaction
from torch import Tensor

from nlgcl_recbole.host.model_schemas import NLGCLSettings
from nlgcl_recbole.models.base import GeneralGraphRecommender
from nlgcl_recbole.models.batch import Batch, distinct, draw
from nlgcl_recbole.ops.interface import Positives, Softmax

# The authors' batch size and G, which keep `cl_reg` on the scale of their code.
_AUTHORS_SCALE = 4096 * 2


class NLGCL(GeneralGraphRecommender):
    """LightGCN, with a contrast between each node at layer `g` and its neighbours at `g + 1`.

        loss = BPR_mean + reg_weight · REG(E⁰)
             + cl_reg · w · Σ_{g<G} [α · L_user(g) + (1 − α) · L_item(g)]

    With `s(a, b) = cos(a, b) / τ`, `L_user(g)` is the mean of the following, and `L_item(g)`
    swaps users and items:

        exact     −mean_{i∈N(u)} s(uᵍ, iᵍ⁺¹) + log Σ_{c∈scope} exp s(uᵍ, cᵍ⁺¹)   over distinct u
        sampled   −s(uᵍ, iᵍ⁺¹) + log Σ_{c∈draw} exp s(uᵍ, cᵍ⁺¹)                  over pairs
        official  −s(iᵍ⁺¹, uᵍ) + log Σ_{u'∈batch} exp s(iᵍ⁺¹, u'ᵍ)               over pairs

    `w` is the batch size for `official`, and `4096 · 2 / G` otherwise. With `nl_offset`, `g` starts
    at that layer.
    """

    settings: NLGCLSettings
    loss_settings = "smooth_start", "reg_weight", "cl_temp and cl_reg"

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, Tensor, Tensor]:
        """The ranking loss, the weighted penalty and the weighted contrast; RecBole adds them."""
        settings = self.settings
        batch = self.batch(interaction, compact=settings.nl_form != "exact")
        layers, final = self.propagate(batch.nodes)

        ranking, penalty = self.bpr_mean(final, batch), self.penalty(layers[0], batch)
        contrast = final.new_zeros(())
        if settings.cl_reg:
            positives, sides = self._anchors(batch, final.dtype)
            for lower, upper in pairwise(layers[settings.nl_offset :][: settings.groups + 1]):
                x, y = (upper, lower) if settings.nl_form == "official" else (lower, upper)
                softmaxes = self._softmaxes(batch, sides)
                contrast = contrast + self.ops.contrast(
                    x, y, positives, softmaxes, settings.cl_temp
                )
        return ranking, penalty, contrast

    def _anchors(
        self, batch: Batch, dtype: torch.dtype
    ) -> tuple[Positives, list[tuple[Tensor, Tensor]]]:
        """The positive pairs; and the user anchors, then the item anchors, with their weights."""
        settings, form = self.settings, self.settings.nl_form
        scale = settings.cl_reg * (
            batch.size if form == "official" else _AUTHORS_SCALE / settings.groups
        )
        # The official form anchors L_user on the item.
        user_share = 1 - settings.alpha if form == "official" else settings.alpha
        shares = scale * user_share, scale * (1 - user_share)

        sides = []
        for column, share in zip((batch.users, batch.items), shares, strict=True):
            ids, counts = distinct(column)
            counts = (torch.ones_like(counts) if form == "exact" else counts).to(dtype)
            sides.append((ids, counts * (share / counts.sum())))
        if form == "exact":
            return self._all_neighbours(*map(torch.cat, zip(*sides, strict=True))), sides
        weights = sides[0][1].new_tensor(shares).div(batch.size).repeat_interleave(batch.size)
        ends = torch.cat([batch.users, batch.items]), torch.cat([batch.items, batch.users])
        return Positives(*ends, weights), sides

    def _all_neighbours(self, anchors: Tensor, weights: Tensor) -> Positives:
        """Each anchor's weight, shared equally among its edges."""
        rows, columns = self.graph.edge_index(anchors.device)
        degree = torch.from_numpy(self.graph.degree).to(anchors.device)
        edge_weights = weights.new_zeros(len(degree)).index_copy(0, anchors, weights) / degree
        edge_weights = edge_weights.index_select(0, rows)
        kept = edge_weights.nonzero()[:, 0]
        return Positives(rows[kept], columns[kept], edge_weights[kept])

    def _softmaxes(self, batch: Batch, sides: list[tuple[Tensor, Tensor]]) -> list[Softmax]:
        settings, form = self.settings, self.settings.nl_form
        users, items = batch.users, batch.items
        if form == "exact":
            nodes = torch.arange(self.graph.n_nodes, device=users.device)
            users, items = nodes[1 : self.n_users], nodes[self.n_users + 1 :]
        entire = settings.nl_scope == "entire"
        pools = [torch.cat([users, items])] * 2 if entire else [items, users]

        softmaxes = []
        for (anchors, weights), pool in zip(sides, pools, strict=True):
            if form == "sampled":
                softmaxes.append(Softmax(anchors, weights, self.draw(pool, len(anchors))))
            else:
                candidates, counts = distinct(pool)
                softmaxes.append(Softmax(anchors, weights, candidates[None], counts[None]))
        return softmaxes

    def draw(self, pool: Tensor, n_anchors: int) -> Tensor:
        return draw(pool, n_anchors, self.settings.nl_candidates, self.settings.nl_anchors_per_draw)
