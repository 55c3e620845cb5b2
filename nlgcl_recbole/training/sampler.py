"""Batches of (user, item, negative) triples, made with whole-array operations.

The arrays are NumPy's on a CPU, where they sort faster, and tensors on any other device.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from recbole.data.interaction import Interaction

from nlgcl_recbole.data.interactions import Interactions, damped
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.models.base import GeneralGraphRecommender
from nlgcl_recbole.ops import devices
from nlgcl_recbole.ops.numba.sparse import search_rows
from nlgcl_recbole.settings.schema import NegativeSampling, TrainingSettings

Array = Any
_CPU = torch.device("cpu")


def _placed(array: np.ndarray, device: torch.device) -> Array:
    return array if devices.is_cpu(device) else torch.from_numpy(array).to(device)


class _DeviceGenerator:
    """The two methods of NumPy's generator that sampling uses, for tensors."""

    def __init__(self, rng: np.random.Generator, device: torch.device) -> None:
        generator = torch.Generator(device).manual_seed(int(rng.integers(1 << 62)))
        self.options: dict[str, Any] = {"generator": generator, "device": device}

    def integers(self, ends: torch.Tensor) -> torch.Tensor:
        return torch.randint(1 << 62, ends.shape, **self.options) % ends

    def shuffle(self, values: torch.Tensor) -> None:
        values.copy_(values[torch.randperm(len(values), **self.options)])


class UnseenItems:
    """Draws items that a user has not seen, exactly and with no rejection loop.

    Each item owns a stretch of integers as long as its weight. A draw picks a point among the
    user's unseen stretches, and steps over the seen ones that lie before it.
    """

    def __init__(
        self, seen: sp.csr_array, args: NegativeSampling, device: torch.device = _CPU
    ) -> None:
        n_items = seen.shape[1]
        self.uniform = args.distribution == "uniform"
        weight = np.minimum(np.arange(n_items), 1)
        if not self.uniform:
            # Training pairs only: RecBole's own sampler counts the test pairs too.
            count = np.bincount(seen.indices, minlength=n_items)
            log_weight = args.alpha * np.log(count[count > 0])
            share = np.exp(log_weight - log_weight.max())
            weight[:] = 0
            weight[count > 0] = np.ceil(share / share.sum() * 2**36)
        ends = np.cumsum(weight)
        seen_before = np.concatenate([[0], np.cumsum(weight[seen.indices])])
        row_start = seen_before[seen.indptr]
        self.room = ends[-1] - np.diff(row_start)
        # Over all users in turn: how many unseen points lie before each seen item.
        # A CPU searches each row apart, and so needs no order among them.
        offset = np.arange(seen.shape[0]) * (0 if devices.is_cpu(device) else ends[-1])
        unseen_before = np.repeat(offset, np.diff(seen.indptr))
        unseen_before += (ends - weight)[seen.indices]
        unseen_before -= seen_before[:-1]
        if self.uniform and devices.is_cpu(device) and seen.nnz < 2**31:
            unseen_before = unseen_before.astype(np.int32)
        # With equal weights, `seen_before[n]` is `n`.
        seen_before = seen_before[:0].copy() if self.uniform else seen_before
        tables = ends, seen_before, row_start, self.room, offset, unseen_before
        self._indptr = seen.indptr.astype(np.int64)
        self._tables = [_placed(table, device) for table in tables]
        self._search: Any = (np if devices.is_cpu(device) else torch).searchsorted

    def _passed(self, unseen_before: Array, users: Array, keys: Array) -> Array:
        """On a CPU, searching only the user's own row is several times as fast."""
        if not isinstance(keys, np.ndarray):
            return self._search(unseen_before, keys, side="right")
        search_rows(self._indptr, unseen_before, users, keys, places := np.empty_like(keys))
        return places

    def draw(self, users: Array, rng: Any) -> Array:
        ends, seen_before, row_start, room, offset, unseen_before = self._tables
        point = rng.integers(room[users]) - row_start[users]
        passed = self._passed(unseen_before, users, offset[users] + point)
        if self.uniform:
            return point + passed + 1
        return self._search(ends, point + seen_before[passed], side="right")


def _in_proportion(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Systematic sampling: each place is drawn its expected number of times, up to rounding."""
    ends, n = weights.cumsum(dtype=float), len(weights)
    return np.searchsorted(ends, (np.arange(n) + rng.random()) * (ends[-1] / n)).clip(max=n - 1)


class Batches:
    """`train_neg_sample_args` means what it does in RecBole.

    A user who has seen every item has no negative. Such pairs shape the graph, and are left
    out of the batches. With weights, an epoch is as long as without, and holds each pair in
    proportion to its weight, times any `emphasis`.
    """

    def __init__(
        self,
        model: GeneralGraphRecommender,
        train: Interactions,
        settings: TrainingSettings,
        emphasis: np.ndarray | None = None,
    ) -> None:
        self.model, self.args = model, settings.train_neg_sample_args
        self.shuffle = settings.shuffle
        self.unseen = UnseenItems(model.seen, self.args, model.device)
        has_negative = self.unseen.room[train.users] > 0
        pairs = train if has_negative.all() else train[has_negative]
        self.users, self.items = (_placed(ids, model.device) for ids in (pairs.users, pairs.items))
        weights = emphasis
        if train.weights is not None:
            weights = damped(train.weights) * (1 if emphasis is None else emphasis)
        self.weights = None if weights is None else weights[has_negative]
        if not len(pairs):
            raise UserError("Every user has seen every item, so there is nothing to learn.")
        self.pairs_per_batch = max(1, settings.train_batch_size // self.args.sample_num)

    def __len__(self) -> int:
        return -(-len(self.users) // self.pairs_per_batch)

    def epoch(self, seed: int, number: int) -> Iterator[Interaction]:
        """The same seed and number give the same draws, so a resumed run needs no state here."""
        model, times = self.model, self.args.sample_num
        is_cpu, seeded = devices.is_cpu(model.device), np.random.default_rng([seed, number])
        rng = seeded if is_cpu else _DeviceGenerator(seeded, model.device)
        epoch = self.users << 32
        epoch |= self.items
        if self.weights is not None:
            epoch = epoch[_placed(_in_proportion(self.weights, seeded), model.device)]
        if self.shuffle:
            rng.shuffle(epoch)
        for start in range(0, len(epoch), self.pairs_per_batch):
            keys = epoch[start : start + self.pairs_per_batch]
            # The loss does not depend on a batch's order, and a CPU looks sorted users up faster.
            keys = np.sort(keys).repeat(times) if is_cpu else keys.repeat(times)
            users = keys >> 32
            fields = model.USER_ID, model.ITEM_ID, model.NEG_ITEM_ID
            yield self._interaction(fields, users, keys & 0xFFFFFFFF, self._negatives(users, rng))

    def _interaction(self, fields: tuple[str, ...], *columns: Array) -> Interaction:
        return Interaction(dict(zip(fields, map(torch.as_tensor, columns), strict=True)))

    def _negatives(self, users: Array, rng: Any) -> Array:
        if not self.args.dynamic:
            return self.unseen.draw(users, rng)
        fields = self.model.USER_ID, self.model.ITEM_ID
        draws = [self.unseen.draw(users, rng) for _ in range(self.args.candidate_num)]
        scores = [self.model.predict(self._interaction(fields, users, items)) for items in draws]
        hardest = torch.stack(scores).argmax(0, keepdim=True)
        return torch.stack([*map(torch.as_tensor, draws)]).gather(0, hardest)[0]
