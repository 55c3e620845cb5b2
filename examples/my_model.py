"""A model of your own: `nlgcl train --model examples/my_model.py:Aligned --pull 0.3`."""

from recbole.data.interaction import Interaction
from torch import Tensor
from torch.nn.functional import cosine_similarity

import nlgcl_recbole as nl


class Aligned(nl.NLGCL):
    """NLGCL's loss + pull · mean(1 − cos(e⁰_u, e⁰_i)) over the batch's pairs."""

    defaults = {"pull": 0.1}
    choices = {"pull": [0.03, 0.1, 0.3]}

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, Tensor, Tensor]:
        ranking, penalty, contrast = super().calculate_loss(interaction)
        users = self.user_embedding(interaction[self.USER_ID])
        items = self.item_embedding(interaction[self.ITEM_ID])
        distance = (1 - cosine_similarity(users, items)).mean()
        return ranking, penalty, contrast + self.settings.pull * distance
