"""Batches of (user, item, negative) triples, made with whole-array operations."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
import torch
from recbole.data.interaction import Interaction

from nlgcl_recbole.host.errors import UserError
from nlgcl_recbole.host.schema import NegativeSampling, TrainingSettings
from nlgcl_recbole.models import GeneralGraphRecommender


class UnseenItems:
    """Draws items that a user has not seen, exactly and with no rejection loop.

    Each item owns a stretch of integers as long as its weight. A draw picks a point among the
    user's unseen stretches, and steps over the seen ones that lie before it.
    """

    def __init__(self, seen: sp.csr_array, args: NegativeSampling) -> None:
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
        self.ends = np.cumsum(weight)
        self.seen_before = np.concatenate([[0], np.cumsum(weight[seen.indices])])
        self.row_start = self.seen_before[seen.indptr]
        self.room = self.ends[-1] - np.diff(self.row_start)
        # Over all users in turn: how many unseen points lie before each seen item.
        self.offset = np.arange(seen.shape[0]) * self.ends[-1]
        self.unseen_before = np.repeat(self.offset, np.diff(seen.indptr))
        self.unseen_before += (self.ends - weight)[seen.indices]
        self.unseen_before -= self.seen_before[:-1]

    def draw(self, users: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        point = rng.integers(self.room[users]) - self.row_start[users]
        passed = np.searchsorted(self.unseen_before, self.offset[users] + point, "right")
        point += self.seen_before[passed]
        return point + 1 if self.uniform else np.searchsorted(self.ends, point, "right")


class Batches:
    """`train_neg_sample_args` means what it does in RecBole.

    A user who has seen every item has no negative. Such pairs shape the graph, and are left
    out of the batches.
    """

    def __init__(
        self,
        model: GeneralGraphRecommender,
        pairs: tuple[np.ndarray, np.ndarray],
        settings: TrainingSettings,
    ) -> None:
        self.model, self.args = model, settings.train_neg_sample_args
        self.shuffle = settings.shuffle
        self.unseen = UnseenItems(model.seen, self.args)
        users, items = pairs
        self.keys = (users << 32 | items)[self.unseen.room[users] > 0]
        if not len(self.keys):
            raise UserError("Every user has seen every item, so there is nothing to learn.")
        self.pairs_per_batch = max(1, settings.train_batch_size // self.args.sample_num)

    def __len__(self) -> int:
        return -(-len(self.keys) // self.pairs_per_batch)

    def epoch(self, seed: int, number: int) -> Iterator[Interaction]:
        """The same seed and number give the same draws, so a resumed run needs no state here."""
        model, rng = self.model, np.random.default_rng([seed, number])
        epoch = rng.permutation(self.keys) if self.shuffle else self.keys
        for start in range(0, len(epoch), self.pairs_per_batch):
            # The loss does not depend on a batch's order, and sorted users are cheaper to look up.
            keys = np.sort(epoch[start : start + self.pairs_per_batch]).repeat(self.args.sample_num)
            users = keys >> 32
            fields = model.USER_ID, model.ITEM_ID, model.NEG_ITEM_ID
            yield self._interaction(fields, users, keys & 0xFFFFFFFF, self._negatives(users, rng))

    def _interaction(self, fields: tuple[str, ...], *columns: np.ndarray) -> Interaction:
        tensors = (torch.from_numpy(column).to(self.model.device) for column in columns)
        return Interaction(dict(zip(fields, tensors, strict=True)))

    def _negatives(self, users: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if not self.args.dynamic:
            return self.unseen.draw(users, rng)
        fields = self.model.USER_ID, self.model.ITEM_ID
        draws = [self.unseen.draw(users, rng) for _ in range(self.args.candidate_num)]
        scores = [self.model.predict(self._interaction(fields, users, items)) for items in draws]
        hardest = torch.stack(scores).argmax(0).cpu().numpy()
        return np.stack(draws)[hardest, np.arange(len(users))]
