"""What every graph model shares: the tables, the graph, the ranking loss and scoring."""

import copy
from collections.abc import Callable
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, Self

import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import InputType
from torch import Tensor, nn
from torch.nn.functional import softplus

from nlgcl_recbole.compat.repairs import repair_config
from nlgcl_recbole.data.dataset import interactions_of
from nlgcl_recbole.group import current_group
from nlgcl_recbole.models.backends import backend_name, load_backend, precision_for
from nlgcl_recbole.models.batch import Batch, distinct
from nlgcl_recbole.models.registry import spec_of
from nlgcl_recbole.ops import devices
from nlgcl_recbole.ops.columns import Columns
from nlgcl_recbole.ops.graph import Graph
from nlgcl_recbole.ops.interface import Propagated
from nlgcl_recbole.scoring.evaluator import Evaluation
from nlgcl_recbole.settings.recbole_config import model_settings

# Ranks the validation pairs by the users' and the items' vectors.
Judge = Callable[[Tensor, Tensor], Evaluation]

# Whoever holds a model class needs a `Config` to build it with.
repair_config()


class StepMemory(NamedTuple):
    """What a step holds beside the graph: `arrays` with a row of `width` for each node."""

    width: int
    arrays: int
    bytes_a_pair: int = 0
    # The candidates in one draw, and the anchors that share it.
    draws: tuple[int, int] | None = None


def bpr(liked: Tensor, other: Tensor) -> Tensor:
    return softplus(other - liked).mean()


class GeneralGraphRecommender(GeneralRecommender):
    """Keeps the contract of RecBole-GNN's class: `edge_index`, `edge_weight` and `use_sparse`."""

    input_type = InputType.PAIRWISE
    use_sparse = False
    settings: Any
    training: bool
    # For each part of the loss, the settings to suspect when it is not finite.
    loss_settings: tuple[str, ...] = "smooth_start", "reg_weight"
    initialise = staticmethod(nn.init.xavier_uniform_)
    # Arrays of a table's size that a step holds for each layer, as measured on pinterest.
    arrays_a_layer = 4
    # Whether torch's own dense operations take much of a step, and so deserve the threads.
    is_dense = False
    # Whether a step on a GPU reads no value and runs the same operations each time. A subclass
    # must say so again.
    is_fixed = False
    # The buffers that `fit_readout` chooses, and the length of the lists that it needs.
    fitted_buffers: tuple[str, ...] = ()
    validation_depth = 1

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        self.interactions = interactions_of(dataset)
        self.settings = model_settings(config, spec_of(type(self)), self.interactions)
        width, self.seen = self.settings.embedding_size, self.interactions.matrix
        # The trials of a search share one graph, and what is derived from it.
        shared = getattr(dataset, "shared_graph", None)
        self.graph = shared or Graph(self.seen, self.interactions.pair_weights)
        self.is_graph_shared = bool(shared)
        # What `propagate` runs over. The start and fold-in use `plain_graph`.
        exponent = getattr(self.settings, "item_exponent", 0.5)
        self.weighted_graph = self.graph.with_item_exponent(exponent)
        self.backend = backend_name(config["backend"], self.device)
        self.threads, self.seed = config["threads"] or torch.get_num_threads(), config["seed"]
        precision = precision_for(config["precision"], self.backend)
        self.ops = load_backend(self.backend, self.device, self.threads, width, precision)
        self.ops.columns = columns = Columns(width, current_group())
        self.user_embedding, self.item_embedding = (
            nn.Embedding.from_pretrained(columns.own(self.initialise(torch.empty(n, width))), False)
            for n in (self.n_users, self.n_items)
        )
        self._first_rows = [table[1].tolist() for table in self.tables]
        self._epoch = -1
        self._vectors: tuple[Any, tuple[Tensor, Tensor]] | None = None
        self.setup()

    def setup(self) -> None:
        """Make the model's own weights and buffers, beside the two tables."""

    @classmethod
    def step_memory(cls, settings: Any) -> StepMemory:
        layers = getattr(settings, "n_layers", 0)
        return StepMemory(settings.embedding_size, cls.arrays_a_layer * layers)

    @cached_property
    def edge_index(self) -> Tensor:
        return self.graph.edge_index(self.device)

    @cached_property
    def edge_weight(self) -> Tensor:
        return self.weighted_graph.weights(self.tables[0].dtype).to(self.device)

    @property
    def tables(self) -> tuple[Tensor, Tensor]:
        return self.user_embedding.weight, self.item_embedding.weight

    @property
    def can_replay(self) -> bool:
        return vars(type(self)).get("is_fixed", False)

    @property
    def is_untrained(self) -> bool:
        """False once weights have been learnt or loaded."""
        return self._first_rows == [table[1].tolist() for table in self.tables]

    def plain_graph(self) -> Graph:
        """With equal pairs, for a brief use. If training has other weights, these go with it."""
        if self.graph.pair_weights is not None:
            return Graph(self.seen)
        return self.graph if self.weighted_graph is self.graph else copy.copy(self.graph)

    def begin_epoch(self, epoch: int) -> None:
        """Work to do before each epoch, which counts from 0."""

    def propagate(self, rows: Tensor | None = None, noise: float = 0.0) -> Propagated:
        depth = self.settings.n_layers
        return self.ops.propagate(self.weighted_graph, self.tables, depth, rows, noise)

    def readout(self) -> Tensor:
        """`Z`, for every node."""
        return self.propagate().mean

    def fit_readout(self, judge: Judge) -> tuple[dict[str, Tensor], Evaluation]:
        """New values for `fitted_buffers`, and how they validate. The model is left as it is."""
        return {}, judge(*self.vectors())

    def passed_to_users(self) -> Tensor | None:
        """The items' rows `X` for which `Â X` is most of the users' `Z`, where they are known."""
        return None

    def forward(self) -> tuple[Tensor, Tensor]:
        """The users' and the items' final vectors."""
        final = self.readout()
        return final[: self.n_users], final[self.n_users :]

    def batch(self, interaction: Interaction, *, compact: bool | None = None) -> Batch:
        """By default it is compact where that is the faster. A large one holds most nodes."""
        if compact is None:
            compact = devices.is_cpu(self.device) and len(interaction) < self.graph.n_nodes
        items = (interaction[field] + self.n_users for field in (self.ITEM_ID, self.NEG_ITEM_ID))
        batch = Batch(None, interaction[self.USER_ID], *items)
        return batch.compact(self.graph.n_nodes) if compact else batch

    def bpr_mean(self, final: Tensor, batch: Batch) -> Tensor:
        """`mean softplus(z_u·z_j − z_u·z_i)`."""
        return bpr(*self.scores(final, batch))

    def scores(self, final: Tensor, batch: Batch) -> tuple[Tensor, ...]:
        """`z_u·z_i` and `z_u·z_j` for each triple."""
        items = torch.cat([batch.items, batch.negatives])
        return self.ops.pair_scores(final, batch.users.repeat(2), items).chunk(2)

    def penalty(self, table: Tensor, batch: Batch, weight: float | None = None) -> Tensor:
        """`reg_weight`, or `weight`, times `REG`.

        With `require_pow` that is `(‖X[U]‖² + ‖X[I]‖² + ‖X[J]‖²) / 2B`, and without it
        `(‖X[U]‖ + ‖X[I]‖ + ‖X[J]‖) / B`.
        """
        weight = self.settings.reg_weight if weight is None else weight
        if not weight:
            return table.new_zeros(())
        if devices.is_cpu(table.device):
            rows = torch.arange(len(table))
            of_rows, columns = self.ops.pair_scores(table, rows, rows), map(distinct, batch[1:])
            squares = torch.stack([(of_rows.index_select(0, ids) * n).sum() for ids, n in columns])
        else:
            rows = torch.cat(batch[1:])
            squares = self.ops.pair_scores(table, rows, rows).view(3, -1).sum(1)
        norms = squares / 2 if self.settings.require_pow else squares.sqrt()
        return weight * (norms.sum() / batch.size)

    def summed(self, batch: Batch) -> int:
        """`n`, which turns a mean over the batch into a sum: `B`, unless `summed_rows` fixes it."""
        return self.settings.summed_rows or batch.size

    def vectors(self) -> tuple[Tensor, Tensor]:
        """`forward()` with no gradient, dropout or noise, kept until weights or mode change."""
        weights = chain(self.parameters(), self.buffers())
        state = [(weight.data_ptr(), weight._version) for weight in weights]
        if self._vectors is None or self._vectors[0] != state:
            was_training, self.training = self.training, False
            with torch.no_grad():
                self._vectors = state, self.forward()
            self.training = was_training
        return self._vectors[1]

    def train(self, mode: bool = True, epoch: int | None = None) -> Self:
        """RecBole's trainer names no epoch, but calls this once before each."""
        self._vectors = None
        if mode:
            self._epoch = self._epoch + 1 if epoch is None else epoch
            self.begin_epoch(self._epoch)
        return super().train(mode)

    def predict(self, interaction: Interaction) -> Tensor:
        users, items = self.vectors()
        products = users[interaction[self.USER_ID]] * items[interaction[self.ITEM_ID]]
        return self.ops.columns.total(products.sum(-1))

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        users, items = self.vectors()
        return (users[interaction[self.USER_ID]] @ items.T).view(-1)
