"""MF-BPR (Rendle et al., UAI 2009)."""

import torch
from recbole.data.interaction import Interaction
from torch import Tensor, nn

from nlgcl_recbole.models.mix import LayerMixRecommender, Summands


class BPR(LayerMixRecommender):
    """Matrix factorisation.

        Z = E⁰        loss = BPR_mean + reg_weight · REG(E⁰)

    The published model has no penalty.
    """

    initialise = staticmethod(nn.init.xavier_normal_)
    is_fixed, n_summands = True, 1

    def summands(self) -> Summands:
        return Summands([torch.cat(self.tables)])

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, Tensor]:
        batch, final = self.batch(interaction, compact=False), self.readout()
        return self.bpr_mean(final, batch), self.penalty(final, batch)
