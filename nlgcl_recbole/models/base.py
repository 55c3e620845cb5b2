"""What every graph model shares: the tables, the graph, the ranking loss and scoring."""

from functools import cached_property
from typing import Any, Self

import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import InputType
from torch import Tensor, nn
from torch.nn.functional import softplus

from nlgcl_recbole.data.pairs import pair_matrix
from nlgcl_recbole.models.backends import backend_name, load_backend
from nlgcl_recbole.models.batch import Batch, distinct
from nlgcl_recbole.ops.graph import Graph
from nlgcl_recbole.ops.interface import Propagated


class GeneralGraphRecommender(GeneralRecommender):
    """Keeps the contract of RecBole-GNN's class: `edge_index`, `edge_weight` and `use_sparse`."""

    input_type = InputType.PAIRWISE
    use_sparse = False
    # For each part of the loss, the settings to suspect when it is not finite.
    loss_settings: tuple[str, ...]

    def __init__(self, config: Config, dataset: Dataset, width: int, n_layers: int) -> None:
        super().__init__(config, dataset)
        self.n_layers = n_layers
        self.seen = pair_matrix(dataset)
        self.graph = Graph(self.seen)
        self.backend = backend_name(config["backend"], self.device)
        threads = config["threads"] or torch.get_num_threads()
        self.ops = load_backend(self.backend, self.device, threads, width)
        self.user_embedding, self.item_embedding = (
            nn.Embedding.from_pretrained(nn.init.xavier_uniform_(torch.empty(n, width)), False)
            for n in (self.n_users, self.n_items)
        )
        self._first_rows = [table[1].tolist() for table in self.tables]
        self._vectors: tuple[Any, tuple[Tensor, Tensor]] | None = None

    @cached_property
    def edge_index(self) -> Tensor:
        return self.graph.edge_index(self.device)

    @cached_property
    def edge_weight(self) -> Tensor:
        return self.graph.weights(self.tables[0].dtype).to(self.device)

    @property
    def tables(self) -> tuple[Tensor, Tensor]:
        return self.user_embedding.weight, self.item_embedding.weight

    @property
    def is_untrained(self) -> bool:
        """False once weights have been learnt or loaded."""
        return self._first_rows == [table[1].tolist() for table in self.tables]

    def propagate(self, rows: Tensor | None = None) -> Propagated:
        return self.ops.propagate(self.graph, self.tables, self.n_layers, rows)

    def forward(self) -> tuple[Tensor, Tensor]:
        """The users' and the items' final vectors."""
        final = self.propagate().mean
        return final[: self.n_users], final[self.n_users :]

    def batch(self, interaction: Interaction) -> Batch:
        items = (interaction[field] + self.n_users for field in (self.ITEM_ID, self.NEG_ITEM_ID))
        return Batch(None, interaction[self.USER_ID], *items)

    def bpr_mean(self, final: Tensor, batch: Batch) -> Tensor:
        """`mean softplus(z_u·z_j − z_u·z_i)`."""
        items = torch.cat([batch.items, batch.negatives])
        positive, negative = self.ops.pair_scores(final, batch.users.repeat(2), items).chunk(2)
        return softplus(negative - positive).mean()

    def penalty(self, table: Tensor, batch: Batch, *, squared: bool) -> Tensor:
        """`(‖X[U]‖² + ‖X[I]‖² + ‖X[J]‖²) / 2B`, or `(‖X[U]‖ + ‖X[I]‖ + ‖X[J]‖) / B`."""
        rows = torch.arange(len(table), device=table.device)
        row_squares = self.ops.pair_scores(table, rows, rows)
        columns = map(distinct, (batch.users, batch.items, batch.negatives))
        squares = torch.stack([(row_squares.index_select(0, ids) * n).sum() for ids, n in columns])
        return (squares / 2 if squared else squares.sqrt()).sum() / batch.size

    def vectors(self) -> tuple[Tensor, Tensor]:
        """`forward()` without gradients, kept until the weights or the mode change."""
        state = [(weight.data_ptr(), weight._version) for weight in self.parameters()]
        if self._vectors is None or self._vectors[0] != state:
            with torch.no_grad():
                self._vectors = state, self.forward()
        return self._vectors[1]

    def train(self, mode: bool = True) -> Self:
        self._vectors = None
        return super().train(mode)

    def predict(self, interaction: Interaction) -> Tensor:
        users, items = self.vectors()
        return (users[interaction[self.USER_ID]] * items[interaction[self.ITEM_ID]]).sum(-1)

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        users, items = self.vectors()
        return (users[interaction[self.USER_ID]] @ items.T).view(-1)
