"""Full-ranking evaluation in blocks, feeding RecBole's metric classes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import scipy.sparse as sp
import torch
from recbole.evaluator import Collector, DataStruct, TopkMetric, metrics_dict
from torch import Tensor

from nlgcl_recbole.compat.repairs import restore_numpy_aliases
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.ops.interface import Ops
from nlgcl_recbole.scoring.fold_in import folded, only_items

# RecBole's metric classes always round; this many places keep a float64 whole.
_UNROUNDED = 20
_RANKS_A_BLOCK, _SCORES_A_BLOCK = 1 << 19, 1 << 21

# Every item's score, for each of some users.
Scorer = Callable[[np.ndarray], Tensor]
_ScoreBlocks = Iterator[tuple[slice, Tensor]]


def _refuse_divergence(is_sound: Tensor) -> None:
    if not is_sound:
        raise UserError(
            "Training diverged: the model's scores are not finite, so metrics would mean "
            "nothing. The likely cause is learning_rate."
        )


class _Trained:
    """Which of `users`, and which items, have a pair in `seen`. No other has a learnt vector."""

    def __init__(self, seen: sp.csr_array, users: np.ndarray) -> None:
        self.seen, self.has_user = seen, np.diff(seen.indptr)[users] > 0
        popularity = np.bincount(seen.indices, minlength=seen.shape[1])
        self.has_item = popularity > 0
        # The rows of the items' table that are ranked; the padding keeps its place.
        self.rows = np.r_[0, np.flatnonzero(self.has_item)]
        self.others = np.flatnonzero(~self.has_item)[1:]
        # Ties go to the first item, as in serving, on every back end.
        places = np.argsort(-popularity, kind="stable").argsort()
        self.popular_scores = torch.from_numpy(-places.astype(np.float32))

    def top_k(
        self, ops: Ops, queries: Tensor, items: Tensor, masked: sp.csr_array, k: int
    ) -> np.ndarray:
        if not len(self.others):
            return ops.top_k(queries, items, masked, k)[0]
        kept = items[torch.from_numpy(self.rows).to(items.device)]
        return self.rows[ops.top_k(queries, kept, masked[:, self.rows], k)[0]]


class Evaluator:
    """Ranks every item for each user who has a `target` pair, except that user's `masked` ones.

    With `n_users`, a fixed random sample of those users stands for them all. `ranked` holds at
    least `depth` items for each.

    The lists are those that serving gives. An item with no training pair is in none. A user with
    none is folded in from their masked items, by the table that `fold_in` makes; failing that, they
    get the popular items.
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
        fold_in: Callable[[], np.ndarray] | None = None,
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
        self.fold_in = fold_in
        self.trained: _Trained

    def _note_trained(self, seen: sp.csr_array) -> _Trained:
        if not hasattr(self, "trained") or self.trained.seen is not seen:
            self.trained = _Trained(seen, self.users)
        return self.trained

    def score(self, ops: Ops, users: Tensor, items: Tensor, seen: sp.csr_array) -> dict[str, float]:
        """`seen` is the training pairs. It leaves `ranked` and `per_user` behind."""
        _refuse_divergence((users.sum() + items.sum()).isfinite())
        trained = self._note_trained(seen)
        users, is_stranger = self._with_folded(users)

        def vectors(ids: np.ndarray) -> Tensor:
            return users[torch.from_numpy(ids).to(users.device)]

        ranked, is_known = self._borrowed()
        # The lender knew less of a user with no training pair.
        is_known &= trained.has_user
        if len(rows := np.flatnonzero(~is_known & ~is_stranger)):
            queries = vectors(self.users[rows])
            ranked[rows] = trained.top_k(ops, queries, items, self.masked[rows], self.k)
        if len(rows := np.flatnonzero(is_stranger)):
            ones, popular = items.new_ones(len(rows), 1), trained.popular_scores.to(items)[:, None]
            ranked[rows] = trained.top_k(ops, ones, popular, self.masked[rows], self.k)
        scores = self._masked_scores(lambda ids: vectors(ids) @ items.T, is_stranger)
        return self._metrics(ranked, scores, seen)

    def _with_folded(self, users: Tensor) -> tuple[Tensor, np.ndarray]:
        """The users' vectors as they are served, and which of our users have none."""
        is_stranger = ~self.trained.has_user
        if self.fold_in and len(rows := np.flatnonzero(is_stranger)):
            known = only_items(self.masked[rows], self.trained.has_item)
            if known.nnz:
                vectors = torch.from_numpy(folded(known, self.fold_in())).to(users)
                ids = torch.from_numpy(self.users[rows]).to(users.device)
                users = users.index_copy(0, ids, vectors)
                is_stranger[rows] = np.diff(known.indptr) == 0
        return users, is_stranger

    def _borrowed(self) -> tuple[np.ndarray, np.ndarray]:
        """The lists that are left of the lender's once our mask is applied; and which those are."""
        ranked = np.zeros((len(self.users), self.k), np.int64)
        is_known = np.zeros(len(self.users), bool)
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
        return ranked, is_known

    def score_with(self, scorer: Scorer, seen: sp.csr_array) -> dict[str, float]:
        """As `score`, for a model that has no vectors."""
        ranked = np.zeros((len(self.users), self.k), np.int64)
        is_stranger = ~self._note_trained(seen).has_user
        for block, scores in self._masked_scores(scorer, is_stranger):
            _refuse_divergence(scores.max() < torch.inf)
            best, ids = scores.topk(min(self.k, scores.shape[1]))
            is_empty = best <= torch.finfo(best.dtype).min
            ranked[block, : ids.shape[1]] = ids.masked_fill(is_empty, 0).cpu().numpy()
        return self._metrics(ranked, self._masked_scores(scorer, is_stranger), seen)

    def _masked_scores(self, scorer: Scorer, is_stranger: np.ndarray) -> _ScoreBlocks:
        """Items with no training pair tie for the last place: GAUC must rank every target."""
        size = max(1, _SCORES_A_BLOCK // self.target.shape[1])
        for low in range(0, len(self.users), size):
            block = slice(low, low + size)
            scores = scorer(self.users[block])
            if len(strangers := np.flatnonzero(is_stranger[block])):
                scores[strangers] = self.trained.popular_scores.to(scores)
            scores[:, self.trained.others] = torch.finfo(scores.dtype).min
            scores[:, 0] = scores[self.masked[block].nonzero()] = -torch.inf
            yield block, scores

    def _metrics(
        self, ranked: np.ndarray, scores: _ScoreBlocks, seen: sp.csr_array
    ) -> dict[str, float]:
        whole = DataStruct()
        whole.set("rec.items", torch.from_numpy(ranked[:, : max(self.topk)]))
        whole.set("data.num_items", seen.shape[1])
        needs = {need for metric in self.metrics for need in metric.metric_need}
        if "data.count_items" in needs:
            whole.set("data.count_items", Counter(seen.indices.tolist()))
        if "rec.meanrank" in needs:
            whole.set("rec.meanrank", self._mean_ranks(scores))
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

    def _mean_ranks(self, blocks: _ScoreBlocks) -> Tensor:
        """GAUC needs the rank of every target, which RecBole's collector finds by sorting."""
        collector = Collector(self.config | {"device": "cpu"})
        for block, scores in blocks:
            collector.eval_batch_collect(scores.cpu(), None, *self.target[block].nonzero())
        return collector.get_data_struct().get("rec.meanrank")
