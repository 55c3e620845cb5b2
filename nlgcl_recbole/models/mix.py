"""The two parts that `fast` adds to any model: `item_exponent` and `fitted_mix`.

`docs/method.md` has the objective of the mix's fit to validation pairs.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from torch import Tensor

from nlgcl_recbole.errors import UserError
from nlgcl_recbole.models.base import GeneralGraphRecommender, Judge
from nlgcl_recbole.ops.columns import WHOLE, Columns
from nlgcl_recbole.scoring.evaluator import Evaluation, hits

# A constant, the log of the layer's length, and the log of the degree.
_FEATURES = 3
# Rare nodes lie far from those that a fit sees, and must not get wild weights.
_FARTHEST = 3.0
_CANDIDATES = 50
_MOST_USERS, _NEWTON_STEPS = 3000, 3
# In units of one user's evidence: the pull toward the plain mean, and toward the mix before.
_PRIOR, _DAMPING = 0.1, 0.5
_LONGEST_STEP = 1.0
# A move that costs more than this share of the score is taken back.
_NOISE = 0.01


class Layers:
    """`Z_v = share · Σ_l exp(mix[side(v), l] · features[v, l]) E_vˡ`, by default their mean.

    The features are centred on each side's mean over pairs, so a mix outlasts more training.
    """

    def __init__(
        self,
        layers: Sequence[Tensor],
        degree: Tensor,
        n_users: int,
        share: float | None = None,
        columns: Columns = WHOLE,
    ) -> None:
        self.layers, self.degree, self.n_users = layers, degree, n_users
        self.share, self.columns = share or 1 / len(layers), columns
        squares = torch.stack([layer.norm(dim=1) for layer in layers], 1).square()
        lengths = columns.total(squares).sqrt().clamp(min=1e-12)
        degrees = degree.clamp(min=1)[:, None].expand_as(lengths)
        logs = torch.stack([lengths, degrees], 2).log()
        centred = [
            side - torch.tensordot(pairs / pairs.sum(), side, 1)
            for side, pairs in zip(self.sides(logs), self.sides(degree), strict=True)
        ]
        ones = torch.ones_like(lengths)[..., None]
        self.features = torch.cat([ones, torch.cat(centred).clamp(-_FARTHEST, _FARTHEST)], 2)

    def sides(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return rows[: self.n_users], rows[self.n_users :]

    def weights(self, mix: Tensor) -> Tensor:
        """`[nodes, layers]`."""
        sides = zip(self.sides(self.features), mix, strict=True)
        exponents = torch.cat([(features * own).sum(2) for features, own in sides])
        return exponents.exp() * self.share

    def mixed(self, mix: Tensor) -> Tensor:
        weights = self.weights(mix)
        final = self.layers[0] * weights[:, :1]
        for place, layer in enumerate(self.layers[1:], 1):
            final.addcmul_(layer, weights[:, place, None])
        return final


class Shortlists:
    """Some users' best items, with the product of each layer of a user and each layer of an item.

    `wanted` is each candidate's share of its user's validation pairs.
    """

    def __init__(self, layers: Layers, users: Tensor, items: Tensor, wanted: Tensor) -> None:
        self.layers, self.wanted, self.is_padding = layers, wanted, items == 0
        self.nodes = users[:, None], items + layers.n_users
        own = torch.stack([layer[users] for layer in layers.layers], 2)
        # Few rows are gathered at a time.
        blocks = list(zip(self.nodes[1].split(64), own.split(64), strict=True))
        by_item_layer = [
            torch.cat([x.index_select(0, i.ravel()).view(*i.shape, -1) @ u for i, u in blocks])
            for x in layers.layers
        ]
        # [the item's layer, the user's layer, users, candidates]: torch is slow on short rows.
        products = torch.stack([part.permute(2, 0, 1) for part in by_item_layer])
        self.products = layers.columns.total(products)
        self.features = [
            layers.features[ids].permute(2, 3, 0, 1).contiguous() for ids in self.nodes
        ]

    def derivatives(self, mix: Tensor) -> tuple[Tensor, Tensor]:
        """The gradient and Gauss-Newton Hessian of `−Σ wanted · log softmax(scores)`."""
        weights = self.layers.weights(mix).T.contiguous()
        of_user, of_item = (weights[:, ids] for ids in self.nodes)
        terms = self.products * of_item[:, None] * of_user
        by_layer = terms.sum(0), terms.sum(1)
        sides = zip(by_layer, self.features, strict=True)
        slopes = torch.cat([side[:, None] * features for side, features in sides]).flatten(0, 1)
        chance = by_layer[1].sum(0).masked_fill(self.is_padding, -torch.inf).softmax(1)
        slopes = slopes.sub_((slopes * chance).sum(2, keepdim=True)).flatten(1)
        expected = (chance * self.wanted.sum(1, keepdim=True)).ravel()
        return slopes @ -self.wanted.ravel(), slopes * expected @ slopes.T

    def improved(self, mix: Tensor) -> Tensor:
        for _ in range(_NEWTON_STEPS):
            gradient, hessian = (part.cpu().double() for part in self.derivatives(mix))
            hessian.diagonal().add_(_PRIOR + _DAMPING)
            step = torch.linalg.solve(hessian, gradient + _PRIOR * mix.cpu().ravel()).view_as(mix)
            mix = mix - (step / max(1.0, float(step.abs().max()) / _LONGEST_STEP)).to(mix)
        return mix


def _shortlists(layers: Layers, ranking: Evaluation) -> Shortlists | None:
    """For trained users whose list holds a validation pair."""
    ranked, like = ranking.ranked[:, :_CANDIDATES], layers.features
    is_hit, is_trained = hits(ranked, ranking.target), layers.degree.cpu().numpy() > 0
    kept = np.flatnonzero(is_hit.any(1) & is_trained[ranking.users])
    if not len(kept):
        return None
    kept = kept[:: -(-len(kept) // _MOST_USERS)]
    wanted = is_hit[kept] / np.diff(ranking.target.indptr)[kept, None]
    users, items = (
        torch.tensor(ids[kept]).to(like.device).long() for ids in (ranking.users, ranked)
    )
    return Shortlists(layers, users, items, torch.from_numpy(wanted).to(like))


def fitted_mix(
    layers: Layers, mix: Tensor, judge: Callable[[Tensor], Evaluation]
) -> tuple[Tensor, Evaluation]:
    """A mix that starts from `mix` and validates about as well or better, with its evaluation."""
    before = judge(layers.mixed(mix))
    if shortlists := _shortlists(layers, before):
        proposed = layers.columns.group.first(shortlists.improved(mix).cpu()).to(mix)
        # The shortlists cannot show an item that rises from outside them; a full ranking does.
        for tried in (proposed, mix.lerp(proposed, 0.3)):
            if not tried.isfinite().all():
                break
            after = judge(layers.mixed(tried))
            if after.merit - before.merit >= -_NOISE * abs(before.merit):
                return tried, after
    return mix, before


class Summands(NamedTuple):
    """`Z = share · Σ layers`."""

    layers: Sequence[Tensor]
    share: float = 1.0

    @property
    def total(self) -> Tensor:
        total = sum(self.layers[1:], self.layers[0])
        return total if self.share == 1 else total * self.share


class LayerMixRecommender(GeneralGraphRecommender):
    """The loss scores with `readout`. The mix reweighs its summands in the vectors that are served.

    A subclass with a `readout` of its own, and no `summands`, has that as its only layer.
    """

    layer_mix: Tensor
    item_exponent: Tensor
    # The mixed `Z` that a fit is judging.
    _tried: Tensor | None = None

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        exponent = self.weighted_graph.item_exponent
        mix = torch.zeros(2, self.n_summands if self._has_summands else 1, _FEATURES)
        for name, value in {"layer_mix": mix, "item_exponent": torch.tensor([exponent])}.items():
            self.register_buffer(name, value, persistent=self.settings.fitted_mix)
        if self.settings.fitted_mix:
            self.fitted_buffers, self.validation_depth = ("layer_mix",), _CANDIDATES

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        """Weights score as they did when saved. Those of `paper` come with neither buffer."""
        if self.fitted_buffers and f"{prefix}user_embedding.weight" in state:
            state.setdefault(f"{prefix}layer_mix", torch.zeros_like(self.layer_mix))
            state.setdefault(f"{prefix}item_exponent", torch.tensor([0.5]))
        exponent = state.get(f"{prefix}item_exponent", self.item_exponent).item()
        if exponent != self.item_exponent.item():
            self.weighted_graph = self.graph.with_item_exponent(exponent)
            self.__dict__.pop("edge_weight", None)
        super()._load_from_state_dict(state, prefix, *rest)

    @property
    def n_summands(self) -> int:
        return self.settings.n_layers + 1

    def summands(self) -> Summands:
        layers = self.propagate().layers
        return Summands(layers, 1 / len(layers))

    def readout(self) -> Tensor:
        return self.summands().total

    @property
    def _has_summands(self) -> bool:
        defined = (vars(ancestor) for ancestor in type(self).__mro__)
        return "summands" in next(own for own in defined if own.keys() & {"summands", "readout"})

    def _layers(self) -> Layers:
        layers, share = self.summands() if self._has_summands else Summands([self.readout()])
        if len(layers) != self.layer_mix.shape[1]:
            name = type(self).__name__
            raise UserError(f"{name}.summands gives {len(layers)} arrays. Set n_summands to that.")
        degree = self.graph.degrees(self.layer_mix)
        return Layers(layers, degree, self.n_users, share, self.ops.columns)

    def served(self, final: Tensor) -> tuple[Tensor, Tensor]:
        """The users' and the items' vectors, from the mixed `Z`."""
        return final[: self.n_users], final[self.n_users :]

    def forward(self) -> tuple[Tensor, Tensor]:
        if self._tried is not None:
            return self.served(self._tried)
        is_mixed = bool(self.fitted_buffers)
        return self.served(self._layers().mixed(self.layer_mix) if is_mixed else self.readout())

    def fit_readout(self, judge: Judge) -> tuple[dict[str, Tensor], Evaluation]:
        if not self.fitted_buffers:
            return super().fit_readout(judge)

        def judged(final: Tensor) -> Evaluation:
            """Through `forward`, which a subclass may override, as the test does."""
            self._tried = final
            try:
                return judge(*self.forward())
            finally:
                self._tried = None

        mix, evaluation = fitted_mix(self._layers(), self.layer_mix, judged)
        return {"layer_mix": mix}, evaluation

    def passed_to_users(self) -> Tensor | None:
        if type(self).summands is not LayerMixRecommender.summands or not self._has_summands:
            return None
        layers, factors = self.propagate().layers, self.weighted_graph.item_factors
        shares = self.layer_mix[0, 1:, 0].exp() / len(layers)
        passed = torch.tensordot(shares, torch.stack([x[self.n_users :] for x in layers[:-1]]), 1)
        return passed if factors is None else passed * torch.from_numpy(factors[:, None]).to(passed)
