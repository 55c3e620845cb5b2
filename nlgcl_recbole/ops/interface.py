"""What every back end computes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from nlgcl_recbole.ops.columns import Columns
from nlgcl_recbole.ops.graph import Graph
from nlgcl_recbole.ops.ranking import Ranker


class Propagated(NamedTuple):
    """`E⁰ … Eᴸ` and their mean `Z`, each `[rows, d]`."""

    layers: Sequence[Tensor]
    mean: Tensor


@dataclass
class Positives:
    """Weighted pairs of an anchor row and a candidate row. Pairs may repeat."""

    anchors: Tensor
    partners: Tensor
    weights: Tensor
    # A back end's index of these pairs, kept because every layer uses the same ones.
    index: Any = field(default=None, repr=False)


class Softmax(NamedTuple):
    """Distinct `anchors` `[A]` with `weights` `[A]`, against `candidates` `[K, M]`.

    The anchors are cut into `K` runs of `⌈A / K⌉`, and run `k` meets row `k` of the candidates.
    Each candidate counts `counts[k, m]` times, or once.
    """

    anchors: Tensor
    weights: Tensor
    candidates: Tensor
    counts: Tensor | None = None

    @property
    def run_length(self) -> int:
        return max(1, -(-len(self.anchors) // len(self.candidates)))

    def runs(self) -> tuple[Tensor, Tensor]:
        """The anchors and their weights, a row a run. Anchors of weight 0 fill the last one."""
        spare = 0, -len(self.anchors) % self.run_length
        anchors, weights = (pad(part, spare).view(-1, self.run_length) for part in self[:2])
        return anchors, weights


class AdamStep(NamedTuple):
    """The scalars of one update; `number` starts at 1."""

    number: int
    rate: float
    weight_decay: float = 0.0
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8


class Ops(Protocol):
    """Where processes share a training, each passes its own columns of a table and gets those of
    the result. Scores and losses are those of the whole rows, and the same on every process."""

    columns: Columns

    def propagate(
        self,
        graph: Graph,
        tables: Sequence[Tensor],
        n_layers: int,
        rows: Tensor | None = None,
        noise: float = 0.0,
    ) -> Propagated:
        """`Eˡ⁺¹ = Â Eˡ`, where `E⁰` stacks `tables`; only `rows`, ascending, are returned.

        After each product, a row `m` gains `noise · sign(m) ⊙ n / ‖n‖`, with `n` uniform in
        `[0, 1)ᵈ`. The noise takes no gradient, and follows torch's seed.
        """

    def product(self, graph: Graph, x: Tensor, weights: Tensor | None = None) -> Tensor:
        """`Â x`, or with `weights`, in CSR order, in place of the entries of `Â`."""

    def across(self, graph: Graph, x: Tensor, to_users: bool) -> Tensor:
        """`R̃ x` for the items' rows, or else `R̃ᵀ x` for the users'. It takes no gradient."""

    def pair_scores(self, table: Tensor, left: Tensor, right: Tensor) -> Tensor:
        """`table[left[p]] · table[right[p]]` for each `p`."""

    def contrast(
        self,
        x: Tensor,
        y: Tensor,
        /,
        positives: Positives,
        softmaxes: Sequence[Softmax],
        temperature: float,
        cosine: bool = True,
    ) -> Tensor:
        """A weighted sum of InfoNCE terms, with anchors from `x` and candidates from `y`:

            Σ_softmaxes Σ_a w_a log Σ_c count_c exp s(a, c)  −  Σ_positives w_p s(a_p, c_p)

        where `s(a, c) = cos(x_a, y_c) / temperature`, or without `cosine`, the dot product over it.
        It never holds anchors × candidates.
        """

    def adam(self, weight: Tensor, grad: Tensor, mean: Tensor, var: Tensor, step: AdamStep) -> None:
        """Update `weight` and its two moments in place, as `torch.optim.Adam` does."""

    def blend(self, average: Tensor, weight: Tensor, share: float) -> None:
        """`average += share · (weight − average)`, in place."""

    def release(self) -> None:
        """Give back the memory that is held for the next step."""

    def ranker(self, device: torch.device, items: np.ndarray, allowed: np.ndarray) -> Ranker:
        """For the rows of `items` that are `allowed`."""
