"""BIGCF (Zhang et al., SIGIR 2024), in its authors' full-sample version."""

import numpy as np
import torch
from recbole.data.interaction import Interaction
from torch import Tensor

from nlgcl_recbole.models.baselines.contrastive import ContrastiveRecommender, Term
from nlgcl_recbole.models.baselines.intents import Intents
from nlgcl_recbole.models.mix import Summands


class BIGCF(ContrastiveRecommender):
    """Intents set the spread of each node's vector. `NCE(X, Y)` is `mean_r nce(X_r, Y_r, Y)`.

        M = E¹ + … + Eᴸ        T = intent(M)        Z = M + T ⊙ ε,  ε ~ N(0, 1)
        CL   = NCE(Z[U], Z[I]) + Σ_{X∈{Z,T}} NCE(X[U], X[U]) + NCE(X[I], X[I])
        loss = BPR_mean + reg_weight · (REG(E⁰) + (‖C_u‖² + ‖C_i‖²) / 2d) + ssl_reg · CL

    Evaluation scores with `M`; or under `eval_noise` with `Z`, as the authors' code does.
    """

    loss_settings = "smooth_start", "reg_weight", "temp and ssl_reg"
    arrays_a_layer = 7

    def setup(self) -> None:
        self.intents = Intents(self.settings, self.initialise)

    @property
    def n_summands(self) -> int:
        return self.settings.n_layers

    def summands(self) -> Summands:
        return Summands(self.propagate().layers[1:])

    def served(self, final: Tensor) -> tuple[Tensor, Tensor]:
        if self.settings.eval_noise:
            # The same draw each time, so that the model that is saved is the one that was tested.
            noise = np.random.default_rng(self.seed).standard_normal(final.shape, np.float32)
            final = final + self.intents(final, self.n_users) * torch.from_numpy(noise).to(final)
        return super().served(final)

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, Tensor, Tensor]:
        settings, batch = self.settings, self.batch(interaction, compact=True)
        first, *layers = self.propagate(batch.nodes).layers
        centre = sum(layers[1:], layers[0])
        spread = self.intents(centre, int(batch.users.max()) + 1)
        final = torch.addcmul(centre, spread, torch.randn_like(centre))

        ranking, shares = self.ranking(final, batch)
        apart = [Term(x, x, settings.ssl_reg, shares=shares) for x in (batch.users, batch.items)]
        together = Term(batch.users, batch.items, settings.ssl_reg, batch.items, shares)
        contrast = self.info_nce(final, final, [together, *apart], settings.temp)
        contrast = contrast + self.info_nce(spread, spread, apart, settings.temp)
        centres = settings.reg_weight * self.intents.squares() / (2 * settings.embedding_size)
        return ranking, self.penalty(first, batch) + centres, contrast
