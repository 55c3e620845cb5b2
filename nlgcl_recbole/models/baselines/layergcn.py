"""LayerGCN (Zhou et al., ICDE 2023), as its authors' ImRec defines it."""

import torch
from recbole.data.interaction import Interaction
from torch import Tensor
from torch.nn.functional import normalize

from nlgcl_recbole.models.baselines.corruption import thinned
from nlgcl_recbole.models.mix import LayerMixRecommender, Summands
from nlgcl_recbole.ops.graph import Graph


class LayerGCN(LayerMixRecommender):
    """Each layer is scaled by its likeness to `E⁰`.

        M = Â_p Eˡ⁻¹        Eˡ[v] = cos(M[v], E⁰[v]) · M[v]        Z = E¹ + … + Eᴸ
        loss = n · (BPR_mean + reg_weight · REG(E⁰))

    In training, `Â_p` lacks the share `dropout` of the pairs. Even epochs keep pairs in proportion
    to `1 / √(d_u d_i)`, and odd ones uniformly.
    """

    arrays_a_layer = 9
    pruned: Graph | None = None

    def begin_epoch(self, epoch: int) -> None:
        if self.settings.dropout:
            odds = None if epoch % 2 else self.graph.weights(torch.float32)[: self.graph.n_pairs]
            self.pruned = thinned(self.weighted_graph, self.settings.dropout, odds)

    @property
    def n_summands(self) -> int:
        return self.settings.n_layers

    def summands(self) -> Summands:
        graph = self.pruned if self.training and self.pruned else self.weighted_graph
        layers = [torch.cat(self.tables)]
        direction = normalize(layers[0])
        for _ in range(self.settings.n_layers):
            message = self.ops.product(graph, layers[-1])
            length = message.norm(dim=1, keepdim=True).clamp(min=1e-12)
            layers.append((message * direction).sum(1, keepdim=True) / length * message)
        return Summands(layers[1:])

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, Tensor]:
        batch = self.batch(interaction, compact=False)
        ranking, n = self.bpr_mean(self.readout(), batch), self.summed(batch)
        return n * ranking, n * self.penalty(torch.cat(self.tables), batch)
