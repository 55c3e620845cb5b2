"""Choosing the layers' mix on validation pairs. `docs/method.md` has the objective."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from nlgcl_recbole.models import NLGCL
from nlgcl_recbole.models.mix import Layers
from nlgcl_recbole.scoring.evaluator import Evaluator

CANDIDATES = 50
_MOST_USERS, _NEWTON_STEPS = 3000, 3
# In units of one user's evidence: the pull toward the plain mean, and toward the mix before.
_PRIOR, _DAMPING = 0.1, 0.5
_LONGEST_STEP = 1.0
# A move that costs more than this share of the score is taken back.
_NOISE = 0.01


class Shortlists:
    """Some users' best items, with the product of each layer of a user and each layer of an item.

    `wanted` is each candidate's share of its user's validation pairs.
    """

    def __init__(self, layers: Layers, users: Tensor, items: Tensor, wanted: Tensor) -> None:
        self.layers, self.users, self.wanted = layers, users, wanted
        self.items, self.is_padding = items + layers.n_users, items == 0
        own = torch.stack([layer[users] for layer in layers.layers], 2)
        # [users, candidates, the item's layer, the user's layer], with few rows gathered at a time.
        blocks = list(zip(self.items.split(64), own.split(64), strict=True))
        self.products = torch.stack(
            [
                torch.cat(
                    [x.index_select(0, ids.ravel()).view(*ids.shape, -1) @ u for ids, u in blocks]
                )
                for x in layers.layers
            ],
            2,
        )
        self.features = layers.features[users], layers.features[self.items]

    def derivatives(self, mix: Tensor) -> tuple[Tensor, Tensor]:
        """The gradient and Gauss-Newton Hessian of `−Σ wanted · log softmax(scores)`."""
        weights = self.layers.weights(mix)
        of_user, of_item = weights[self.users], weights[self.items]
        terms = self.products * of_item[..., None] * of_user[:, None, None]
        by_user_layer, by_item_layer = terms.sum(2), terms.sum(3)
        slopes = torch.cat(
            [
                (by_user_layer[..., None] * self.features[0][:, None]).flatten(2),
                (by_item_layer[..., None] * self.features[1]).flatten(2),
            ],
            2,
        )
        chance = by_item_layer.sum(2).masked_fill(self.is_padding, -torch.inf).softmax(1)
        slopes = (slopes - chance[:, None] @ slopes).flatten(0, 1)
        expected = (chance * self.wanted.sum(1, keepdim=True)).view(-1, 1)
        return -self.wanted.ravel() @ slopes, slopes.T @ (expected * slopes)

    def improved(self, mix: Tensor) -> Tensor:
        for _ in range(_NEWTON_STEPS):
            gradient, hessian = (part.cpu().double() for part in self.derivatives(mix))
            hessian.diagonal().add_(_PRIOR + _DAMPING)
            step = torch.linalg.solve(hessian, gradient + _PRIOR * mix.cpu().ravel()).view_as(mix)
            mix = mix - (step / max(1.0, float(step.abs().max()) / _LONGEST_STEP)).to(mix)
        return mix


def _shortlists(layers: Layers, evaluator: Evaluator) -> Shortlists | None:
    """From the evaluator's last ranking, for users whose list holds a validation pair."""
    ranked = evaluator.ranked[:, :CANDIDATES]
    hits = evaluator.hits(ranked, evaluator.target)
    kept = np.flatnonzero(hits.any(1) & evaluator.trained.has_user)
    if not len(kept):
        return None
    kept = kept[:: -(-len(kept) // _MOST_USERS)]
    wanted = hits[kept] / np.diff(evaluator.target.indptr)[kept, None]
    like = layers.features
    users, items = (
        torch.tensor(ids[kept], device=like.device) for ids in (evaluator.users, ranked)
    )
    return Shortlists(layers, users, items, torch.from_numpy(wanted).to(like))


@torch.no_grad()
def validate_and_fit_mix(
    model: NLGCL, evaluator: Evaluator, score_of: Callable[[Tensor], float], sign: int
) -> float:
    """Move the model's mix, and give its score. `score_of(Z)` must rank with `evaluator`."""
    layers, mix = model.layers(), model.layer_mix
    before = score_of(layers.mixed(mix))
    if shortlists := _shortlists(layers, evaluator):
        proposed = shortlists.improved(mix)
        # The shortlists cannot show an item that rises from outside them; a full ranking does.
        for tried in (proposed, mix.lerp(proposed, 0.3)):
            if not tried.isfinite().all():
                break
            after = score_of(layers.mixed(tried))
            if sign * (after - before) >= -_NOISE * abs(before):
                mix.copy_(tried)
                return after
    return before
