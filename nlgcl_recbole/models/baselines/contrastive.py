"""What the contrastive baselines share: InfoNCE against all of a pool, or draws from it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nlgcl_recbole.models.base import StepMemory, bpr
from nlgcl_recbole.models.batch import Batch, distinct, draw, focused
from nlgcl_recbole.models.mix import LayerMixRecommender
from nlgcl_recbole.ops.interface import Positives, Softmax

ANCHORS_PER_DRAW = 512


class Term(NamedTuple):
    """`weight · mean_r nce(x[anchors[r]], y[partners[r]], y[pool])`. Rows may repeat.

    An anchor's partner is by default its own row. With `shares`, the mean is a weighted one.
    """

    anchors: Tensor
    pool: Tensor
    weight: float
    partners: Tensor | None = None
    shares: Tensor | None = None

    def weights(self, like: Tensor) -> Tensor:
        """Of each anchor."""
        if self.shares is None:
            return like.new_full(self.anchors.shape, self.weight / len(self.anchors))
        return self.shares * self.weight


def _totals(column: Tensor, shares: Tensor, ids: Tensor) -> Tensor:
    """The sum of the shares of each of the column's distinct `ids`, which ascend."""
    return shares.new_zeros(int(ids[-1]) + 1).index_add_(0, column, shares).index_select(0, ids)


class ContrastiveRecommender(LayerMixRecommender):
    """`nce(a, p, C) = −s(a, p) + log Σ_{c∈C} exp s(a, c)`, with `s = cos / τ`.

    With `cl_candidates`, `C` is that many draws from the pool, as in NLGCL's sampled form. With
    `cl_focus`, a mean over the batch favours the pairs that the model finds likely, as it does too.
    """

    @classmethod
    def step_memory(cls, settings: Any) -> StepMemory:
        draws = settings.cl_candidates and (settings.cl_candidates, ANCHORS_PER_DRAW)
        return super().step_memory(settings)._replace(draws=draws)

    def ranking(self, final: Tensor, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """`BPR_mean`, and under `cl_focus` each pair's share of the contrast."""
        (liked, other), focus = self.scores(final, batch), self.settings.cl_focus
        return bpr(liked, other), focused(liked.detach(), focus) if focus else None

    def all_nodes(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Every user and every item; or in a compact batch, those that it holds."""
        if batch.nodes is not None:
            return distinct(batch.users)[0], distinct(torch.cat([batch.items, batch.negatives]))[0]
        nodes = torch.arange(self.graph.n_nodes, device=batch.users.device)
        return nodes[1 : self.n_users], nodes[self.n_users + 1 :]

    def against_all(
        self, batch: Batch, shares: Tensor | None, user_weight: float, item_weight: float
    ) -> list[Term]:
        """The batch's users and items, with repeats, against all nodes of their type."""
        sides = (batch.users, batch.items), self.all_nodes(batch), (user_weight, item_weight)
        return [Term(*side, shares=shares) for side in zip(*sides, strict=True)]

    def within(self, batch: Batch, shares: Tensor | None, weight: float) -> list[Term]:
        """The batch's distinct users against each other, and likewise its items.

        A node's share is in proportion to the mean of its pairs' shares.
        """
        terms = []
        for column in (batch.users, batch.items):
            ids, counts = distinct(column)
            means = None if shares is None else _totals(column, shares, ids) / counts
            terms.append(
                Term(ids, ids, weight, shares=None if means is None else means / means.sum())
            )
        return terms

    def info_nce(self, x: Tensor, y: Tensor, terms: Sequence[Term], temperature: float) -> Tensor:
        if not any(term.weight for term in terms):
            return x.new_zeros(())
        softmaxes, pairs = [self.softmax(term, x.dtype) for term in terms], []
        for term, softmax in zip(terms, softmaxes, strict=True):
            if term.partners is None:
                pairs.append((softmax.anchors, softmax.anchors, softmax.weights))
            else:
                pairs.append((term.anchors, term.partners, term.weights(x)))
        positives = Positives(*map(torch.cat, zip(*pairs, strict=True)))
        return self.ops.contrast(x, y, positives, softmaxes, temperature)

    def softmax(self, term: Term, dtype: torch.dtype) -> Softmax:
        anchors, counts = distinct(term.anchors)
        if term.shares is None:
            weights = counts.to(dtype) * (term.weight / len(term.anchors))
        else:
            weights = _totals(term.anchors, term.shares, anchors) * term.weight
        drawn = self.settings.cl_candidates
        if drawn and drawn < len(term.pool):
            return Softmax(anchors, weights, draw(term.pool, len(anchors), drawn, ANCHORS_PER_DRAW))
        candidates, repeats = distinct(term.pool)
        return Softmax(anchors, weights, candidates[None], repeats[None])
