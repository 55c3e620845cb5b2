"""NGCF (Wang et al., SIGIR 2019), as RecBole defines it."""

from itertools import accumulate, pairwise
from typing import Any

import torch
from recbole.data.interaction import Interaction
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, normalize, pad

from nlgcl_recbole.models.base import StepMemory
from nlgcl_recbole.models.baselines.corruption import dropped_entries
from nlgcl_recbole.models.mix import LayerMixRecommender, Summands


class NGCF(LayerMixRecommender):
    """Propagation with two affine maps a layer.

        M  = Â Eˡ⁻¹
        H  = LeakyReLU_0.2((M + Eˡ⁻¹) W₁ˡ + b₁ˡ + (M ⊙ Eˡ⁻¹) W₂ˡ + b₂ˡ)
        Eˡ = unit rows of dropout(H, message_dropout)
        Z  = [E⁰ | … | Eᴸ]        loss = BPR_mean + reg_weight · REG(Z)

    `node_dropout` drops entries of `Â`, once a step. Neither dropout acts in evaluation.
    """

    initialise = staticmethod(nn.init.xavier_normal_)
    arrays_a_layer, is_dense = 26, True

    def setup(self) -> None:
        shapes = list(pairwise([self.settings.embedding_size, *self.settings.hidden_size_list]))
        self.of_sums = nn.ModuleList(self._affine(*shape) for shape in shapes)
        self.of_products = nn.ModuleList(self._affine(*shape) for shape in shapes)

    @classmethod
    def step_memory(cls, settings: Any) -> StepMemory:
        widths = settings.hidden_size_list
        return StepMemory(max(settings.embedding_size, *widths), cls.arrays_a_layer * len(widths))

    def _affine(self, inputs: int, outputs: int) -> nn.Linear:
        affine = nn.Linear(inputs, outputs)
        self.initialise(affine.weight)
        nn.init.zeros_(affine.bias)
        return affine

    def _layer_by_layer(self) -> list[Tensor]:
        settings, graph, layers = self.settings, self.weighted_graph, [torch.cat(self.tables)]
        entries = dropped_entries(graph, settings.node_dropout * self.training, layers[0])
        for of_sum, of_product in zip(self.of_sums, self.of_products, strict=True):
            own = layers[-1]
            message = self.ops.product(graph, own, entries)
            hidden = leaky_relu(of_sum(message + own) + of_product(message * own), 0.2)
            if self.training and settings.message_dropout:
                # The scaling to unit length undoes dropout's own rescaling.
                hidden = hidden * (torch.rand_like(hidden) >= settings.message_dropout)
            layers.append(normalize(hidden))
        return layers

    def readout(self) -> Tensor:
        return torch.cat(self._layer_by_layer(), 1)

    @property
    def n_summands(self) -> int:
        return len(self.settings.hidden_size_list) + 1

    def summands(self) -> Summands:
        """Each layer in its own columns of `Z`, with zeros in the others."""
        layers = self._layer_by_layer()
        ends = list(accumulate(layer.shape[1] for layer in layers))
        placed = zip(layers, ends, strict=True)
        return Summands([pad(x, (end - x.shape[1], ends[-1] - end)) for x, end in placed])

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, Tensor]:
        batch, final = self.batch(interaction, compact=False), self.readout()
        return self.bpr_mean(final, batch), self.penalty(final, batch)
