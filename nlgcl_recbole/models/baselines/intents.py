"""The intent matrices of DCCF and BIGCF."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


class Intents(nn.Module):
    """`intent(x) = softmax(x C) Cᵀ`, with one `d × n_intents` matrix `C` for each node type."""

    def __init__(self, width: int, n_intents: int, initialise: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.of_users, self.of_items = (
            nn.Parameter(initialise(torch.empty(width, n_intents))) for _ in range(2)
        )

    def forward(self, x: Tensor, n_users: int) -> Tensor:
        """The first `n_users` rows are users."""
        sides = zip(
            x.split([n_users, len(x) - n_users]), (self.of_users, self.of_items), strict=True
        )
        return torch.cat([(rows @ centres).softmax(1) @ centres.T for rows, centres in sides])

    def squares(self) -> Tensor:
        return self.of_users.square().sum() + self.of_items.square().sum()
