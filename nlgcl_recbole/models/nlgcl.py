"""NLGCL (Xu et al., RecSys 2025)."""

from itertools import pairwise

from recbole.data.interaction import Interaction
from torch import Tensor

from nlgcl_recbole.models.base import StepMemory, bpr
from nlgcl_recbole.models.contrast_forms import FIXED_FORMS, FORMS
from nlgcl_recbole.models.mix import LayerMixRecommender
from nlgcl_recbole.models.nlgcl_settings import NLGCLSettings


class NLGCL(LayerMixRecommender):
    """LightGCN, with a contrast between each node at layer `g` and its neighbours at `g + 1`.

        Eˡ = Â Eˡ⁻¹        Z = mean(E⁰, …, Eᴸ)
        CL   = Σ_{g<G} α · L_user(Eᵍ, Eᵍ⁺¹) + (1 − α) · L_item(Eᵍ, Eᵍ⁺¹)
        loss = BPR_mean + reg_weight · REG(E⁰) + cl_reg · w · CL

    `nl_form` names the class in `contrast_forms.py` that defines `L_user`, `L_item` and `w`. With
    `nl_offset`, `g` starts at that layer.
    """

    settings: NLGCLSettings
    loss_settings = "smooth_start", "reg_weight", "cl_temp and cl_reg"
    is_fixed = True

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, Tensor, Tensor]:
        settings, form = self.settings, FORMS[self.settings.nl_form]
        batch = self.batch(interaction, compact=form.compact)
        layers, final = self.propagate(batch.nodes)
        liked, other = self.scores(final, batch)
        ranking, penalty = bpr(liked, other), self.penalty(layers[0], batch)

        contrast = final.new_zeros(())
        if settings.cl_reg:
            terms = form(settings, self.graph, batch, liked.detach())
            for lower, upper in pairwise(layers[settings.nl_offset :][: settings.groups + 1]):
                contrast = contrast + terms.loss(self.ops, lower, upper)
        return ranking, penalty, contrast

    @property
    def can_replay(self) -> bool:
        return super().can_replay and FORMS[self.settings.nl_form] in FIXED_FORMS

    @classmethod
    def step_memory(cls, settings: NLGCLSettings) -> StepMemory:
        form = FORMS[settings.nl_form]
        draws = (settings.nl_candidates, settings.nl_anchors_per_draw) if form.draws else None
        return super().step_memory(settings)._replace(bytes_a_pair=form.bytes_a_pair, draws=draws)
