"""A final vector that weighs each layer by the node's side, degree and length in that layer."""

from collections.abc import Sequence

import torch
from torch import Tensor

# A constant, the log of the layer's length, and the log of the degree.
N_FEATURES = 3
# Rare nodes lie far from those that a fit sees, and must not get wild weights.
_FARTHEST = 3.0


class Layers:
    """`Z_v = mean_l exp(mix[side(v), l] · features[v, l]) E_vˡ`. A mix of zeros gives the mean.

    The features are centred on each side's mean over pairs, so a mix outlasts more training.
    """

    def __init__(self, layers: Sequence[Tensor], degree: Tensor, n_users: int) -> None:
        self.layers, self.n_users = layers, n_users
        lengths = torch.stack([layer.norm(dim=1) for layer in layers], 1).clamp(min=1e-12)
        degrees = degree.clamp(min=1)[:, None].expand_as(lengths)
        logs = torch.stack([lengths, degrees], 2).log()
        centred = [
            side - torch.tensordot(pairs / pairs.sum(), side, 1)
            for side, pairs in zip(self._sides(logs), self._sides(degree), strict=True)
        ]
        ones = torch.ones_like(lengths)[..., None]
        self.features = torch.cat([ones, torch.cat(centred).clamp(-_FARTHEST, _FARTHEST)], 2)

    def _sides(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return rows[: self.n_users], rows[self.n_users :]

    def weights(self, mix: Tensor) -> Tensor:
        """`[nodes, layers]`."""
        sides = zip(self._sides(self.features), mix, strict=True)
        exponents = torch.cat([(features * own).sum(2) for features, own in sides])
        return exponents.exp() / len(self.layers)

    def mixed(self, mix: Tensor) -> Tensor:
        weights = self.weights(mix)
        final = self.layers[0] * weights[:, :1]
        for place, layer in enumerate(self.layers[1:], 1):
            final.addcmul_(layer, weights[:, place, None])
        return final
