"""NCL (Lin et al., WWW 2022), as RecBole defines it."""

import torch
from recbole.data.interaction import Interaction
from torch import Tensor

from nlgcl_recbole.compat.repairs import capped_clusters
from nlgcl_recbole.models.baselines.contrastive import ContrastiveRecommender, Term
from nlgcl_recbole.models.baselines.k_means import k_means
from nlgcl_recbole.models.batch import Batch


class NCL(ContrastiveRecommender):
    """LightGCN, with a contrast of each node against itself `h = 2 · hyper_layers` layers on, and
    against the centre of its cluster.

        S_U  = mean_{u∈U} nce(eʰ_u, e⁰_u, E⁰ of all users)
        P_U  = mean_{u∈U} nce(e⁰_u, u's centre, all users' centres)        S_I and P_I likewise
        loss = BPR_mean + reg_weight · REG(E⁰)
             + n · ssl_reg · (S_U + alpha · S_I) + n · proto_reg · (P_U + P_I)

    `P` starts at epoch `warm_up_step`. The centres come from k-means on each table, every `m_step`
    epochs.
    """

    loss_settings = "smooth_start", "reg_weight", "ssl_temp and ssl_reg", "proto_reg"

    def setup(self) -> None:
        wanted, width = self.settings.num_clusters, self.settings.embedding_size
        sides = (self.n_users - 1, "users"), (self.n_items - 1, "items")
        self.cluster_counts = [capped_clusters(wanted, count, side) for count, side in sides]
        # Buffers, so that a run resumes with the clusters that it had. −1 stands for none yet.
        self.register_buffer("centres", torch.zeros(sum(self.cluster_counts), width))
        self.register_buffer("cluster", torch.full([self.graph.n_nodes], -1))

    @property
    def has_clusters(self) -> bool:
        return bool(self.cluster[1] >= 0)

    def begin_epoch(self, epoch: int) -> None:
        settings = self.settings
        is_due = epoch % settings.m_step == 0 or not self.has_clusters
        if not (settings.proto_reg and epoch >= settings.warm_up_step and is_due):
            return
        clusters, first = self.cluster.split([self.n_users, self.n_items]), 0
        for table, cluster, count in zip(self.tables, clusters, self.cluster_counts, strict=True):
            centres, nearest = k_means(self.ops, table[1:], count, settings.kmeans_steps)
            self.centres[first : first + count] = centres
            cluster[1:] = nearest + first
            first += count

    def _prototypes(self, first: Tensor, batch: Batch, shares: Tensor | None) -> Tensor:
        if not self.has_clusters:
            return first.new_zeros(())
        cluster = self.cluster if batch.nodes is None else self.cluster[batch.nodes]
        pools = torch.arange(len(self.centres), device=first.device).split(self.cluster_counts)
        weight = self.summed(batch) * self.settings.proto_reg
        sides = zip((batch.users, batch.items), pools, strict=True)
        terms = [Term(ids, pool, weight, cluster[ids], shares) for ids, pool in sides]
        return self.info_nce(first, self.centres, terms, self.settings.ssl_temp)

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        settings = self.settings
        depth, hops = settings.n_layers, 2 * settings.hyper_layers
        batch = self.batch(interaction, compact=settings.cl_candidates is not None)
        graph = self.weighted_graph
        layers, final = self.ops.propagate(graph, self.tables, max(depth, hops), batch.nodes)
        if hops > depth:
            final = sum(layers[1 : depth + 1], layers[0]) / (depth + 1)
        weight = self.summed(batch) * settings.ssl_reg
        (ranking, shares), penalty = self.ranking(final, batch), self.penalty(layers[0], batch)
        terms = self.against_all(batch, shares, weight, weight * settings.alpha)
        structure = self.info_nce(layers[hops], layers[0], terms, settings.ssl_temp)
        return ranking, penalty, structure, self._prototypes(layers[0], batch, shares)
