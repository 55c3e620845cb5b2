"""IMP-GCN (Liu et al., WWW 2021), with the recurrence of its authors' code."""

import torch
from recbole.data.interaction import Interaction
from torch import Tensor
from torch.nn.functional import dropout, leaky_relu

from nlgcl_recbole.models.baselines.grouped_graph import GroupedGraph
from nlgcl_recbole.models.mix import LayerMixRecommender, Summands


class IMPGCN(LayerMixRecommender):
    """Propagation within groups of users. `Â_s` is the part of `Â` at the users of group `s`.

        F = dropout(LeakyReLU_0.2((E⁰ + Â E⁰) W₁ + b₁), 0.4)      group(u) = argmax (F W₂ + b₂)[u]
        E¹ = Â E⁰;  from X_s = E⁰, for l ≥ 2:   Y_s = Â_s X_s,   X_s ← X_s + Y_s,   Eˡ = Â Σ_s Y_s
        Z = mean(E⁰, …, Eᴸ)        loss = BPR_mean + reg_weight · REG(E⁰)

    The argmax passes no gradient, so `W` and `b` are fixed. Dropout is off in evaluation.
    """

    arrays_a_layer, n_summands = 11, 2

    def setup(self) -> None:
        width, groups = self.settings.embedding_size, self.settings.groups
        shapes = {"w1": (width, width), "b1": (1, width), "w2": (width, groups), "b2": (1, groups)}
        for name, shape in shapes.items():
            self.register_buffer(name, self.initialise(torch.empty(shape)))

    @torch.no_grad()
    def groups(self, first: Tensor) -> Tensor:
        fused = (first + self.ops.product(self.weighted_graph, first))[: self.n_users]
        features = dropout(leaky_relu(fused @ self.w1 + self.b1, 0.2), 0.4, self.training)
        return (features @ self.w2 + self.b2).argmax(1)

    def summands(self) -> Summands:
        """`E⁰`, and the sum of the other layers."""
        graph, depth, first = self.weighted_graph, self.settings.n_layers, torch.cat(self.tables)
        (users, items), count = self.tables, self.settings.groups
        grouped = GroupedGraph(graph, self.edge_weight, self.groups(first), count)
        # Every X_s at once: a user's row changes in their own group alone.
        state = torch.cat([users, *[items] * count])
        for _ in range(depth - 1):
            state = state + self.ops.product(grouped, state)
        # A group's Y add up to X_s − E⁰, so one product with Â serves every layer.
        of_users, copies = state.split([self.n_users, grouped.n_items])
        gathered = torch.cat([of_users, sum(copies.chunk(count), (1 - count) * items)])
        return Summands([first, self.ops.product(graph, gathered)], 1 / (depth + 1))

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, Tensor]:
        batch = self.batch(interaction, compact=False)
        return self.bpr_mean(self.readout(), batch), self.penalty(torch.cat(self.tables), batch)
