"""LightGCL (Cai et al., ICLR 2023), as RecBole-GNN defines it."""

import torch
from recbole.data.interaction import Interaction
from torch import Tensor

from nlgcl_recbole.models.baselines.contrastive import ContrastiveRecommender
from nlgcl_recbole.models.baselines.corruption import dropped_entries
from nlgcl_recbole.models.mix import Summands
from nlgcl_recbole.ops.interface import Positives


class LightGCL(ContrastiveRecommender):
    """A contrast with propagation over `Ã`, which is `Â` with `R̃` cut to rank `q`.

        Eˡ = drop(Â) Eˡ⁻¹        Z = E⁰ + … + Eᴸ        G = E⁰ + Ã (E⁰ + … + Eᴸ⁻¹)
        t(v) = log Σ_{w of v's type} exp(g_v · z_w / temp) − clamp(g_v · z_v / temp, −5, 5)
        loss = BPR_mean + lambda2 · ‖E⁰‖² + lambda1 · (mean_{u∈U} t(u) + mean_{i∈I} t(i))

    The dot products are not normalised. Dropout is off in evaluation. With `contrast_negatives`,
    `I` holds the negative items too, as in the authors' code.
    """

    loss_settings = "smooth_start", "lambda2", "temp and lambda1"
    arrays_a_layer = 8

    def setup(self) -> None:
        from sklearn.utils.extmath import randomized_svd

        matrix = self.weighted_graph.normalised_pairs(torch.float32)
        left, values, right = randomized_svd(matrix, self.settings.q, random_state=self.seed)
        for name, factor in (("user_factor", left * values), ("item_factor", right.T)):
            self.register_buffer(name, torch.from_numpy(factor).contiguous(), persistent=False)

    def summands(self) -> Summands:
        graph, layers = self.weighted_graph, [torch.cat(self.tables)]
        for _ in range(self.settings.n_layers):
            entries = dropped_entries(graph, self.settings.dropout * self.training, layers[0])
            layers.append(self.ops.product(graph, layers[-1], entries))
        return Summands(layers)

    def _low_rank(self, x: Tensor) -> Tensor:
        users, items = x.split([self.n_users, self.n_items])
        p, q = self.user_factor, self.item_factor
        return torch.cat([p @ (q.T @ items), q @ (p.T @ users)])

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, Tensor, Tensor]:
        settings, batch = self.settings, self.batch(interaction, compact=False)
        first, *between, last = self.summands().layers
        earlier = sum(between, first)
        final, view = earlier + last, first + self._low_rank(earlier)
        ranking, shares = self.ranking(final, batch)
        terms = self.against_all(batch, shares, settings.lambda1, settings.lambda1)
        if settings.contrast_negatives:
            items = torch.cat([batch.items, batch.negatives])
            halved = None if shares is None else shares.repeat(2) / 2
            terms[1] = terms[1]._replace(anchors=items, shares=halved)
        softmaxes = [self.softmax(term, final.dtype) for term in terms]
        # The operation has no clamp, so the positives are taken here.
        none = Positives(batch.users[:0], batch.users[:0], final.new_zeros(0))
        contrast = self.ops.contrast(view, final, none, softmaxes, settings.temp, cosine=False)
        own = ((view * final).sum(1) / settings.temp).clamp(-5, 5)
        contrast = contrast - sum(own[s.anchors] @ s.weights for s in softmaxes)
        return ranking, settings.lambda2 * first.square().sum(), contrast
