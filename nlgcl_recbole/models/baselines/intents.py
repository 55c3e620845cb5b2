"""The intent matrices of DCCF and BIGCF."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


class Intents(nn.Module):
    """`intent(x) = softmax(x C) Cᵀ`, with one `d × n_intents` matrix `C` for each node type."""

    def __init__(self, settings: Any, initialise: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        shape = settings.embedding_size, settings.n_intents
        self.of_users = nn.Parameter(initialise(torch.empty(shape)))
        self.of_items = nn.Parameter(initialise(torch.empty(shape)))

    def forward(self, x: Tensor, n_users: int) -> Tensor:
        """The first `n_users` rows are users."""
        users, items = x.split([n_users, len(x) - n_users])
        sides = (users, self.of_users), (items, self.of_items)
        return torch.cat([(rows @ centres).softmax(1) @ centres.T for rows, centres in sides])

    def squares(self) -> Tensor:
        return self.of_users.square().sum() + self.of_items.square().sum()
