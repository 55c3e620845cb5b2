"""XSimGCL (Yu et al., TKDE 2023), as RecBole-GNN defines it."""

from recbole.data.interaction import Interaction
from torch import Tensor

from nlgcl_recbole.models.baselines.simgcl import SimGCL


class XSimGCL(SimGCL):
    """One of SimGCL's noisy passes, contrasted with its own layer `c = layer_cl`.

        CL   = mean over the batch's distinct users of nce(z_u, eᶜ_u, their Eᶜ) + likewise for items
        loss = BPR_mean + reg_weight · REG(E⁰) + lambda · CL

    BPR uses the noisy `Z`, and evaluation the clean one.
    """

    arrays_a_layer = 4

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, Tensor, Tensor]:
        batch = self.batch(interaction, compact=True)
        layers = self.propagate(batch.nodes, self.settings.eps).layers
        final = self.mean_after_first(layers)
        ranking, shares = self.ranking(final, batch)
        contrast = self.contrast(final, layers[self.settings.layer_cl], batch, shares)
        return ranking, self.penalty(layers[0], batch), contrast
