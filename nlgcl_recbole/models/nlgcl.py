"""NLGCL (Xu et al., RecSys 2025). `docs/method.md` explains the three forms."""

from itertools import pairwise
from typing import Any

import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from torch import Tensor
from torch.nn.functional import softplus

from nlgcl_recbole.models.base import GeneralGraphRecommender
from nlgcl_recbole.models.batch import Batch, draw, tally
from nlgcl_recbole.models.mix import N_FEATURES, Layers
from nlgcl_recbole.ops import devices
from nlgcl_recbole.ops.interface import Positives, Softmax
from nlgcl_recbole.settings.model_schemas import NLGCLSettings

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
    at that layer. The loss scores with the layers' mean; `fitted_mix` changes only what is served.
    """

    settings: NLGCLSettings
    layer_mix: Tensor
    item_exponent: Tensor
    loss_settings = "smooth_start", "reg_weight", "cl_temp and cl_reg"

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        self.weighted_graph = self.graph.with_item_exponent(self.settings.item_exponent)
        # Validation moves it, not the loss.
        mix = torch.zeros(2, self.settings.n_layers + 1, N_FEATURES)
        exponent = torch.tensor([self.settings.item_exponent])
        for name, value in {"layer_mix": mix, "item_exponent": exponent}.items():
            self.register_buffer(name, value, persistent=self.settings.fitted_mix)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        """Weights score as they did when saved. Those of release 0.1 come with neither buffer."""
        if self.settings.fitted_mix:
            state.setdefault(f"{prefix}layer_mix", torch.zeros_like(self.layer_mix))
            exponent = state.setdefault(f"{prefix}item_exponent", torch.tensor([0.5])).item()
            if exponent != self.item_exponent.item():
                self.weighted_graph = self.graph.with_item_exponent(exponent)
                self.__dict__.pop("edge_weight", None)
        super()._load_from_state_dict(state, prefix, *rest)

    def layers(self) -> Layers:
        return Layers(self.propagate().layers, self.graph.degrees(self.layer_mix), self.n_users)

    def readout(self) -> Tensor:
        return (
            self.layers().mixed(self.layer_mix) if self.settings.fitted_mix else super().readout()
        )

    def passed_to_users(self) -> Tensor:
        layers, factors = self.propagate().layers, self.weighted_graph.item_factors
        shares = self.layer_mix[0, 1:, 0].exp() / len(layers)
        passed = torch.tensordot(shares, torch.stack([x[self.n_users :] for x in layers[:-1]]), 1)
        return passed if factors is None else passed * torch.from_numpy(factors[:, None]).to(passed)

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, Tensor, Tensor]:
        """The ranking loss, the weighted penalty and the weighted contrast; RecBole adds them."""
        settings = self.settings
        batch = self.batch(interaction, compact=False if settings.nl_form == "exact" else None)
        layers, final = self.propagate(batch.nodes)

        liked, other = self.scores(final, batch)
        ranking, penalty = softplus(other - liked).mean(), self.penalty(layers[0], batch)
        contrast = final.new_zeros(())
        if settings.cl_reg:
            positives, sides = self._anchors(batch, self._focus(liked.detach()), len(final))
            for lower, upper in pairwise(layers[settings.nl_offset :][: settings.groups + 1]):
                x, y = (upper, lower) if settings.nl_form == "official" else (lower, upper)
                softmaxes = self._softmaxes(batch, sides, len(final))
                contrast = contrast + self.ops.contrast(
                    x, y, positives, softmaxes, settings.cl_temp
                )
        return ranking, penalty, contrast

    def _focus(self, scores: Tensor) -> Tensor:
        """Each pair's share of the contrast. Pairs that the model finds unlikely count less."""
        focus = self.settings.nl_focus if self.settings.nl_form == "sampled" else 0
        spread = scores.std(correction=0).clamp(min=1e-12)
        weights = (focus * (scores - scores.mean()) / spread).sigmoid()
        return weights / weights.sum()

    def _anchors(
        self, batch: Batch, pair_weights: Tensor, n_rows: int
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
        for column, most, share in zip(
            (batch.users, batch.items), (self.n_users, self.n_items), shares, strict=True
        ):
            ids, _ = tally(column, n_rows, most)
            weights = pair_weights.new_zeros(n_rows).index_add_(0, column, pair_weights)
            weights = weights.index_select(0, ids)
            if form == "exact":
                weights = weights.sign() / weights.sign().sum()
            sides.append((ids, weights * share))
        if form == "exact":
            return self._all_neighbours(*map(torch.cat, zip(*sides, strict=True))), sides
        ends = torch.cat([batch.users, batch.items]), torch.cat([batch.items, batch.users])
        return Positives(*ends, torch.cat([pair_weights * share for share in shares])), sides

    def _all_neighbours(self, anchors: Tensor, weights: Tensor) -> Positives:
        """Each anchor's weight, shared equally among its edges."""
        rows, columns = self.graph.edge_index(anchors.device)
        degree = self.graph.degrees(weights)
        edge_weights = torch.zeros_like(degree).index_add_(0, anchors, weights) / degree
        edges = rows, columns, edge_weights.index_select(0, rows)
        if devices.is_cpu(anchors.device):
            kept = edges[2].nonzero()[:, 0]
            return Positives(*(part[kept] for part in edges))
        return Positives(*edges)

    def _softmaxes(
        self, batch: Batch, sides: list[tuple[Tensor, Tensor]], n_rows: int
    ) -> list[Softmax]:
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
                candidates, counts = tally(pool, n_rows, n_rows)
                softmaxes.append(Softmax(anchors, weights, candidates[None], counts[None]))
        return softmaxes

    def draw(self, pool: Tensor, n_anchors: int) -> Tensor:
        return draw(pool, n_anchors, self.settings.nl_candidates, self.settings.nl_anchors_per_draw)
