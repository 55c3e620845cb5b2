"""What the contrastive baselines share: InfoNCE against all of a pool, or draws from it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nlgcl_recbole.models.base import GeneralGraphRecommender, StepMemory
from nlgcl_recbole.models.batch import Batch, distinct, draw
from nlgcl_recbole.ops.interface import Positives, Softmax

ANCHORS_PER_DRAW = 512


class Term(NamedTuple):
    """`weight · mean_r nce(x[anchors[r]], y[partners[r]], y[pool])`. Rows may repeat.

    An anchor's partner is by default its own row.
    """

    anchors: Tensor
    pool: Tensor
    weight: float
    partners: Tensor | None = None


class ContrastiveRecommender(GeneralGraphRecommender):
    """`nce(a, p, C) = −s(a, p) + log Σ_{c∈C} exp s(a, c)`, with `s = cos / τ`.

    With `cl_candidates`, `C` is that many draws from the pool, as in NLGCL's sampled form.
    """

    @classmethod
    def step_memory(cls, settings: Any) -> StepMemory:
        draws = settings.cl_candidates and (settings.cl_candidates, ANCHORS_PER_DRAW)
        return super().step_memory(settings)._replace(draws=draws)

    def all_nodes(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Every user and every item; or in a compact batch, those that it holds."""
        if batch.nodes is not None:
            return distinct(batch.users)[0], distinct(torch.cat([batch.items, batch.negatives]))[0]
        nodes = torch.arange(self.graph.n_nodes, device=batch.users.device)
        return nodes[1 : self.n_users], nodes[self.n_users + 1 :]

    def against_all(self, batch: Batch, user_weight: float, item_weight: float) -> list[Term]:
        """The batch's users and items, with repeats, against all nodes of their type."""
        users, items = self.all_nodes(batch)
        return [Term(batch.users, users, user_weight), Term(batch.items, items, item_weight)]

    def within(self, batch: Batch, weight: float) -> list[Term]:
        """The batch's distinct users against each other, and likewise its items."""
        return [Term(ids, ids, weight) for ids, _ in map(distinct, (batch.users, batch.items))]

    def info_nce(self, x: Tensor, y: Tensor, terms: Sequence[Term], temperature: float) -> Tensor:
        if not any(term.weight for term in terms):
            return x.new_zeros(())
        softmaxes, pairs = [self.softmax(term, x.dtype) for term in terms], []
        for (anchors, _, weight, partners), softmax in zip(terms, softmaxes, strict=True):
            if partners is None:
                pairs.append((softmax.anchors, softmax.anchors, softmax.weights))
            else:
                pairs.append((anchors, partners, x.new_full(anchors.shape, weight / len(anchors))))
        positives = Positives(*map(torch.cat, zip(*pairs, strict=True)))
        return self.ops.contrast(x, y, positives, softmaxes, temperature)

    def softmax(self, term: Term, dtype: torch.dtype) -> Softmax:
        anchors, counts = distinct(term.anchors)
        weights = counts.to(dtype) * (term.weight / len(term.anchors))
        drawn = self.settings.cl_candidates
        if drawn and drawn < len(term.pool):
            return Softmax(anchors, weights, draw(term.pool, len(anchors), drawn, ANCHORS_PER_DRAW))
        candidates, repeats = distinct(term.pool)
        return Softmax(anchors, weights, candidates[None], repeats[None])
