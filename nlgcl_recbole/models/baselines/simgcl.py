"""SimGCL (Yu et al., SIGIR 2022), with its authors' mean over the batch."""

from collections.abc import Sequence

import torch
from recbole.data.interaction import Interaction
from torch import Tensor

from nlgcl_recbole.models.baselines.contrastive import ContrastiveRecommender
from nlgcl_recbole.models.batch import Batch
from nlgcl_recbole.models.mix import Summands


class SimGCL(ContrastiveRecommender):
    """A contrast between two noisy passes, `Z′` and `Z″`.

        Eˡ = Â Eˡ⁻¹, plus eps · sign(·) ⊙ a random unit row in a noisy pass      Z = mean(E¹, …, Eᴸ)
        CL   = mean over the batch's distinct users of nce(z′_u, z″_u, their Z″)
             + likewise for items
        loss = BPR_mean + reg_weight · REG(E⁰) + lambda · CL

    `cl_reduction: sum` takes sums in `CL`, as RecBole-GNN does.
    """

    loss_settings = "smooth_start", "reg_weight", "temperature and lambda"
    arrays_a_layer = 8

    @property
    def n_summands(self) -> int:
        return self.settings.n_layers

    def summands(self) -> Summands:
        return Summands(self.propagate().layers[1:], 1 / self.settings.n_layers)

    @staticmethod
    def mean_after_first(layers: Sequence[Tensor]) -> Tensor:
        return sum(layers[2:], layers[1]) / (len(layers) - 1)

    def contrast(self, one: Tensor, other: Tensor, batch: Batch, shares: Tensor | None) -> Tensor:
        terms = self.within(batch, shares, getattr(self.settings, "lambda"))
        if self.settings.cl_reduction == "sum":
            terms = [term._replace(weight=term.weight * len(term.anchors)) for term in terms]
        return self.info_nce(one, other, terms, self.settings.temperature)

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, Tensor, Tensor]:
        batch = self.batch(interaction, compact=True)
        layers = self.propagate(batch.nodes).layers
        final = self.mean_after_first(layers)
        # Propagation is linear and the noise is constant, so one backward pass serves all three.
        with torch.no_grad():
            passes = (self.propagate(batch.nodes, self.settings.eps) for _ in range(2))
            shifts = [self.mean_after_first(noisy.layers).sub_(final) for noisy in passes]
        ranking, shares = self.ranking(final, batch)
        contrast = self.contrast(final + shifts[0], final + shifts[1], batch, shares)
        return ranking, self.penalty(layers[0], batch), contrast
