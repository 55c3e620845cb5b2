"""Full-ranking evaluation in blocks, feeding RecBole's metric classes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import scipy.sparse as sp
import torch
from recbole.evaluator import Collector, DataStruct, TopkMetric, metrics_dict
from torch import Tensor

from nlgcl_recbole.host.errors import UserError
from nlgcl_recbole.host.repairs import restore_numpy_aliases
from nlgcl_recbole.ops.interface import Ops

# RecBole's metric classes always round; this many places keep a float64 whole.
_UNROUNDED = 20
_RANKS_A_BLOCK, _SCORES_A_BLOCK = 1 << 19, 1 << 21

# Every item's score, for each of some users.
Scorer = Callable[[np.ndarray], Tensor]


def _refuse_divergence(is_sound: Tensor) -> None:
    if not is_sound:
        raise UserError(
            "Training diverged: the model's scores are not finite, so metrics would mean "
            "nothing. The likely cause is learning_rate."
        )


class Evaluator:
    """Ranks every item for each user who has a `target` pair, except that user's `masked` ones.

    With `n_users`, a fixed random sample of those users stands for them all. `ranked` holds at
    least `depth` items for each.
    """

    def __init__(
        self,
        target: sp.csr_array,
        masked: sp.csr_array,
        metrics: Sequence[str],
        topk: Sequence[int],
        tail_ratio: float | None = None,
        n_users: int | None = None,
        depth: int = 1,
    ) -> None:
        # `evaluate` builds no `Config`, which otherwise does this.
        restore_numpy_aliases()
        self.users = np.flatnonzero(np.diff(target.indptr))
        if n_users and n_users < len(self.users):
            self.users = np.sort(np.random.default_rng(0).choice(self.users, n_users, False))
        self.target = target[self.users]
        # As in RecBole, a target is never masked.
        self.masked = masked[self.users] > self.target
        self.config = {
            "metrics": ["gauc"],
            "topk": list(topk),
            "tail_ratio": tail_ratio,
            "metric_decimal_place": _UNROUNDED,
            "eval_args": {"mode": "full"},
        }
        self.metrics = [metrics_dict[name.lower()](self.config) for name in metrics]
        for metric in self.metrics:
            if isinstance(metric, TopkMetric):
                metric.topk_result = self._unaveraged
        self.topk, self.k = topk, max(*topk, depth)
        self.per_user: dict[str, np.ndarray] = {}
        self.ranked = np.zeros((0, self.k), np.int64)
        # One that has just ranked the same vectors, more deeply, and so spares most of a ranking.
        self.lender: Evaluator | None = None

    def score(self, ops: Ops, users: Tensor, items: Tensor, seen: sp.csr_array) -> dict[str, float]:
        """`seen` gives the items' popularity. It leaves `ranked` and `per_user` behind."""
        _refuse_divergence((users.sum() + items.sum()).isfinite())

        def vectors(ids: np.ndarray) -> Tensor:
            return users[torch.from_numpy(ids).to(users.device)]

        ranked, unknown = self._borrowed()
        if len(unknown):
            queries = vectors(self.users[unknown])
            ranked[unknown] = ops.top_k(queries, items, self.masked[unknown], self.k)[0]
        return self._metrics(ranked, lambda ids: vectors(ids) @ items.T, seen)

    def _borrowed(self) -> tuple[np.ndarray, np.ndarray]:
        """The lists that are left of the lender's once our mask is applied; and the other rows."""
        ranked, is_known = np.zeros((len(self.users), self.k), np.int64), np.zeros_like(self.users)
        if lender := self.lender:
            _, ours, theirs = np.intersect1d(self.users, lender.users, True, return_indices=True)
            size = max(1, _RANKS_A_BLOCK // lender.k)
            for low in range(0, len(ours), size):
                rows, lent = ours[low : low + size], theirs[low : low + size]
                longer, masked = lender.ranked[lent], self.masked[rows]
                is_kept = ~self.hits(longer, masked)
                is_hidden = np.diff((lender.masked[lent] > masked).indptr) > 0
                is_enough = (is_kept.sum(1) >= self.k) & ~is_hidden
                is_kept &= (is_kept.cumsum(1) <= self.k) & is_enough[:, None]
                ranked[rows[is_enough]], is_known[rows] = (
                    longer[is_kept].reshape(-1, self.k),
                    is_enough,
                )
        return ranked, np.flatnonzero(is_known == 0)

    def score_with(self, scorer: Scorer, seen: sp.csr_array) -> dict[str, float]:
        """As `score`, for a model that has no vectors."""
        ranked = np.zeros((len(self.users), self.k), np.int64)
        for block, scores in self._masked_scores(scorer):
            _refuse_divergence(scores.max() < torch.inf)
            best, ids = scores.topk(min(self.k, scores.shape[1]))
            ranked[block, : ids.shape[1]] = ids.masked_fill(best == -torch.inf, 0).cpu().numpy()
        return self._metrics(ranked, scorer, seen)

    def _masked_scores(self, scorer: Scorer) -> Iterator[tuple[slice, Tensor]]:
        size = max(1, _SCORES_A_BLOCK // self.target.shape[1])
        for low in range(0, len(self.users), size):
            block = slice(low, low + size)
            scores = scorer(self.users[block])
            scores[:, 0] = scores[self.masked[block].nonzero()] = -torch.inf
            yield block, scores

    def _metrics(self, ranked: np.ndarray, scorer: Scorer, seen: sp.csr_array) -> dict[str, float]:
        whole = DataStruct()
        whole.set("rec.items", torch.from_numpy(ranked[:, : max(self.topk)]))
        whole.set("data.num_items", seen.shape[1])
        needs = {need for metric in self.metrics for need in metric.metric_need}
        if "data.count_items" in needs:
            whole.set("data.count_items", Counter(seen.indices.tolist()))
        if "rec.meanrank" in needs:
            whole.set("rec.meanrank", self._mean_ranks(scorer))
        self.ranked, self.per_user = ranked, self._user_metrics(ranked[:, : max(self.topk)])
        result = {name: values.mean() for name, values in self.per_user.items()}
        for metric in self.metrics:
            if not isinstance(metric, TopkMetric):
                result |= metric.calculate_metric(whole)
        return {name: float(value) for name, value in result.items()}

    @staticmethod
    def hits(ranked: np.ndarray, target: sp.csr_array) -> np.ndarray:
        rows = np.arange(len(ranked)).repeat(ranked.shape[1])
        return target[rows, ranked.ravel()].reshape(ranked.shape)

    def _user_metrics(self, ranked: np.ndarray) -> dict[str, np.ndarray]:
        """The top-k metrics, a block at a time: each makes several users × k arrays."""
        parts = defaultdict(list)
        size = max(1, _RANKS_A_BLOCK // self.k)
        for low in range(0, len(ranked), size):
            ids, target = ranked[low : low + size], self.target[low : low + size]
            hits = self.hits(ids, target)
            block = DataStruct()
            block.set("rec.topk", torch.from_numpy(np.c_[hits, np.diff(target.indptr)]))
            for metric in self.metrics:
                if isinstance(metric, TopkMetric):
                    for name, values in metric.calculate_metric(block).items():
                        parts[name].append(values)
        return {name: np.concatenate(values) for name, values in parts.items()}

    def _unaveraged(self, metric: str, values: np.ndarray) -> dict[str, np.ndarray]:
        """Stands in for `TopkMetric.topk_result`, which averages over users and rounds."""
        return {f"{metric}@{k}": values[:, k - 1].copy() for k in self.topk}

    def _mean_ranks(self, scorer: Scorer) -> Tensor:
        """GAUC needs the rank of every target, which RecBole's collector finds by sorting."""
        collector = Collector(self.config | {"device": "cpu"})
        for block, scores in self._masked_scores(scorer):
            collector.eval_batch_collect(scores.cpu(), None, *self.target[block].nonzero())
        return collector.get_data_struct().get("rec.meanrank")
