"""LightGCN (He et al., SIGIR 2020)."""

from recbole.data.interaction import Interaction
from torch import Tensor

from nlgcl_recbole.models.mix import LayerMixRecommender


class LightGCN(LayerMixRecommender):
    """Propagation alone.

    Eˡ = Â Eˡ⁻¹        Z = mean(E⁰, …, Eᴸ)        loss = BPR_mean + reg_weight · REG(E⁰)
    """

    is_fixed = True

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, Tensor]:
        batch = self.batch(interaction)
        layers, final = self.propagate(batch.nodes)
        return self.bpr_mean(final, batch), self.penalty(layers[0], batch)
