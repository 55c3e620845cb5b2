"""SGL (Wu et al., SIGIR 2021), as RecBole defines it."""

import torch
from recbole.data.interaction import Interaction
from torch import Tensor

from nlgcl_recbole.models.baselines.contrastive import ContrastiveRecommender
from nlgcl_recbole.models.baselines.corruption import chosen, thinned
from nlgcl_recbole.ops.graph import Graph


class SGL(ContrastiveRecommender):
    """LightGCN, with a contrast between its readouts `Z′` and `Z″` on two corrupted graphs.

        CL   = mean_{u∈U} nce(z′_u, z″_u, Z″ of all users) + likewise for items
        loss = n · BPR_mean + reg_weight · REG(E⁰) + n · ssl_weight · CL

    The graphs are redrawn before each epoch. `ED` drops the share `drop_ratio` of the pairs, `ND`
    that share of the nodes, and `RW` other pairs at each layer.
    """

    loss_settings = "smooth_start", "reg_weight", "ssl_tau and ssl_weight"
    arrays_a_layer = 7
    # For each view, a graph for all layers, or one for each.
    views: list[list[Graph]] | None = None

    def begin_epoch(self, epoch: int) -> None:
        count = self.settings.n_layers if self.settings.type == "RW" else 1
        self.views = [[self._corrupted() for _ in range(count)] for _ in range(2)]

    def _corrupted(self) -> Graph:
        graph, rate = self.weighted_graph, self.settings.drop_ratio
        if self.settings.type != "ND":
            return thinned(graph, rate)
        padding, sizes = torch.tensor([False]), (self.n_users - 1, self.n_items - 1)
        users, items = (chosen(int(rate * n), torch.ones(n)) for n in sizes)
        gone = torch.cat([padding, users, padding, items])
        return graph.keeping(~gone[graph.pairs(gone.device)].any(0))

    def _view(self, graphs: list[Graph], rows: Tensor | None) -> Tensor:
        if len(graphs) == 1:
            return self.ops.propagate(graphs[0], self.tables, self.settings.n_layers, rows).mean
        total = layer = torch.cat(self.tables)
        for graph in graphs:
            layer = self.ops.product(graph, layer)
            total = total + layer
        return (total if rows is None else total.index_select(0, rows)) / (len(graphs) + 1)

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, Tensor, Tensor]:
        if self.views is None:
            self.begin_epoch(0)
        assert self.views
        settings = self.settings
        batch = self.batch(interaction, compact=settings.cl_candidates is not None)
        (first, *_), final = self.propagate(batch.nodes)
        one, other = (self._view(graphs, batch.nodes) for graphs in self.views)
        (ranking, shares), n = self.ranking(final, batch), self.summed(batch)
        terms = self.against_all(batch, shares, n * settings.ssl_weight, n * settings.ssl_weight)
        contrast = self.info_nce(one, other, terms, settings.ssl_tau)
        return n * ranking, self.penalty(first, batch), contrast
