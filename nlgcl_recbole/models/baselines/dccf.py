"""DCCF (Ren et al., SIGIR 2023): its authors' model, with RecBole's sampler."""

from collections.abc import Iterator

import torch
from recbole.data.interaction import Interaction
from torch import Tensor, nn
from torch.nn.functional import normalize

from nlgcl_recbole.models.baselines.contrastive import ContrastiveRecommender
from nlgcl_recbole.models.baselines.intents import Intents
from nlgcl_recbole.models.mix import Summands


class DCCF(ContrastiveRecommender):
    """Four views a layer. `W(X)` weighs each edge by `(1 + cos(x_v, x_w)) / 2`, in rows of sum 1.

    N = Â Eˡ⁻¹        T = intent(Eˡ⁻¹)        P = W(N) Eˡ⁻¹        Q = W(T) Eˡ⁻¹
    Eˡ = Eˡ⁻¹ + N + T + P + Q                 Z = E⁰ + … + Eᴸ
    CL = Σ_l Σ_{V∈{T,P,Q}} mean over the batch's distinct users of nce(n_u, v_u, their V)
         + likewise for items
    loss = BPR_mean + 2n · emb_reg · REG(E⁰) + cen_reg · (‖C_u‖² + ‖C_i‖²) + ssl_reg · CL
    """

    loss_settings = "smooth_start", "emb_reg", "cen_reg", "temp and ssl_reg"
    initialise = staticmethod(nn.init.xavier_normal_)
    arrays_a_layer, is_dense = 40, True

    def setup(self) -> None:
        self.intents = Intents(self.settings, self.initialise)

    def _reweighted(self, features: Tensor, x: Tensor) -> Tensor:
        """`W(features) x`."""
        graph = self.graph
        users, items = graph.pairs(x.device)
        likeness = (1 + self.ops.pair_scores(normalize(features), users, items)) / 2
        mirrored = likeness.index_select(0, graph.mirror(x.device)[graph.n_pairs :])
        totals = x.new_zeros(len(x)).index_add(0, users, likeness).index_add(0, items, likeness)
        summed = self.ops.product(graph, x, torch.cat([likeness, mirrored]))
        return summed / totals.clamp(min=1e-12)[:, None]

    def _with_views(self, layer: Tensor) -> Iterator[tuple[Tensor, list[Tensor]]]:
        """Each `Eˡ` after the first, with its `N`, `T`, `P` and `Q`."""
        for _ in range(self.settings.n_layers):
            views = [
                self.ops.product(self.weighted_graph, layer),
                self.intents(layer, self.n_users),
            ]
            views += [self._reweighted(features, layer) for features in views]
            layer = sum(views, layer)
            yield layer, views

    def summands(self) -> Summands:
        first = torch.cat(self.tables)
        return Summands([first, *(layer for layer, _ in self._with_views(first))])

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        settings, batch = self.settings, self.batch(interaction, compact=False)
        first = torch.cat(self.tables)
        layers, views = zip(*self._with_views(first), strict=True)
        ranking, shares = self.ranking(sum(layers, first), batch)
        terms, contrast = self.within(batch, shares, settings.ssl_reg), first.new_zeros(())
        for near, *others in views:
            for other in others:
                contrast = contrast + self.info_nce(near, other, terms, settings.temp)
        penalty = self.penalty(first, batch, 2 * self.summed(batch) * settings.emb_reg)
        centres = settings.cen_reg * self.intents.squares()
        return ranking, penalty, centres, contrast
