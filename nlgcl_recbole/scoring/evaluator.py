"""Full-ranking evaluation in blocks."""

import copy
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from nlgcl_recbole.compat.repairs import restore_numpy_aliases
from nlgcl_recbole.group import current_group
from nlgcl_recbole.ops.numba.topk import mark_hits
from nlgcl_recbole.scoring.metrics import BY_USER, OVERALL, Exposure, Hits
from nlgcl_recbole.scoring.scorer import Scorer
from nlgcl_recbole.settings.schema import MetricSettings, sign_of

# RecBole's metric classes always round; this many places keep a float64 whole.
_UNROUNDED = 20
_RANKS_A_BLOCK, SCORES_A_BLOCK = 1 << 19, 1 << 21


def hits(ranked: np.ndarray, target: sp.csr_array) -> np.ndarray:
    is_hit = np.empty(ranked.shape, bool)
    marks, lists = np.zeros(target.shape[1], bool), np.ascontiguousarray(ranked, np.int32)
    mark_hits(lists, target.indptr.astype(np.int64), target.indices.astype(np.int32), marks, is_hit)
    return is_hit


def blocks(n: int, size: int) -> Iterator[slice]:
    return (slice(low, low + max(1, size)) for low in range(0, n, max(1, size)))


class Evaluation(NamedTuple):
    """`target`, `masked`, `ranked` and each of `per_user` have a row for each of `users`."""

    metrics: dict[str, float]
    per_user: dict[str, np.ndarray]
    users: np.ndarray
    target: sp.csr_array
    masked: sp.csr_array
    ranked: np.ndarray
    topk: list[int]

    @property
    def merit(self) -> float:
        """The first metric, with the sign that makes more better."""
        return next(sign_of(name) * value for name, value in self.metrics.items())


class Evaluator:
    """Ranks every item for each user who has a `target` pair, except that user's `masked` ones.

    With `n_users`, a fixed random sample of those users stands for them all. The lists are at least
    `depth` long. A user with no training pair is served from their masked pairs. With `repeats`,
    those pairs are ranked too.
    """

    def __init__(
        self,
        target: sp.csr_array,
        masked: sp.csr_array,
        settings: MetricSettings,
        n_users: int | None = None,
        depth: int = 1,
        repeats: bool = False,
    ) -> None:
        self.users = np.flatnonzero(np.diff(target.indptr))
        if n_users and n_users < len(self.users):
            self.users = np.sort(np.random.default_rng(0).choice(self.users, n_users, False))
        self.target = target[self.users]
        # As in RecBole, a target is never masked.
        self.known = (
            masked[self.users] if repeats else masked[self.users] > self.target
        ).sorted_indices()
        self.masked = sp.csr_array(self.known.shape, dtype=bool) if repeats else self.known
        self.topk, self.k = settings.topk, max(*settings.topk, depth)
        self.names = [name.lower() for name in settings.metrics]
        self.tail_ratio = settings.tail_ratio

    def deepened(self, depth: int) -> Self:
        deeper = copy.copy(self)
        deeper.k = max(self.k, depth)
        return deeper

    def evaluate(self, scorer: Scorer, reuse: Evaluation | None = None) -> Evaluation:
        """`reuse` is a deeper evaluation of the same scorer, which spares most of the ranking."""
        is_trained = scorer.trained.has_user[self.users]
        if not is_trained.all():
            by_code = sp.eye_array(len(scorer.has_user), dtype=bool, format="csc")[:, self.users]
            scorer = scorer.knowing(by_code.tocsr() @ self.known)
        ranked, is_done = self._reused(reuse)
        # The earlier evaluation knew less of a user with no training pair.
        self._rank(scorer, np.flatnonzero(~(is_done & is_trained)), ranked)
        per_user = self._per_user(ranked[:, : max(self.topk)])
        metrics = {name: values.mean() for name, values in per_user.items()}
        metrics |= self._overall(ranked[:, : max(self.topk)], scorer)
        metrics = current_group().first({name: float(value) for name, value in metrics.items()})
        return Evaluation(
            metrics, per_user, self.users, self.target, self.masked, ranked, self.topk
        )

    def _rank(self, scorer: Scorer, rows: np.ndarray, ranked: np.ndarray) -> None:
        """Fills those rows. The processes of a group take them in turn."""
        group = current_group()
        if len(own := rows[group.rank :: group.size]):
            ranked[own] = scorer.top_k(self.users[own], self.masked, self.k, rows=own)[0]
        if group.size == 1:
            return
        for rank in range(group.size):
            theirs = rows[rank :: group.size]
            ranked[theirs] = group.value_of(rank, ranked[own] if rank == group.rank else None)

    def _reused(self, deeper: Evaluation | None) -> tuple[np.ndarray, np.ndarray]:
        """What is left of the deeper lists under our mask; and the users for whom it is enough."""
        ranked = np.zeros((len(self.users), self.k), np.int32)
        is_done = np.zeros(len(self.users), bool)
        if deeper:
            _, ours, theirs = np.intersect1d(self.users, deeper.users, True, return_indices=True)
            for block in blocks(len(ours), _RANKS_A_BLOCK // deeper.ranked.shape[1]):
                rows, lists = ours[block], deeper.ranked[theirs[block]]
                masked = self.masked[rows]
                is_kept = ~hits(lists, masked)
                is_hidden = np.diff((deeper.masked[theirs[block]] > masked).indptr) > 0
                is_done[rows] = is_enough = (is_kept.sum(1) >= self.k) & ~is_hidden
                is_kept &= (is_kept.cumsum(1) <= self.k) & is_enough[:, None]
                ranked[rows[is_enough]] = lists[is_kept].reshape(-1, self.k)
        return ranked, is_done

    def _per_user(self, ranked: np.ndarray) -> dict[str, np.ndarray]:
        users, places = np.divmod(np.flatnonzero(hits(ranked, self.target)), ranked.shape[1])
        found = Hits(users, places + 1, np.diff(self.target.indptr), ranked.shape[1])
        names = (name for name in self.names if name in BY_USER)
        return {f"{name}@{k}": BY_USER[name](found.cut(k)) for name in names for k in self.topk}

    def _overall(self, ranked: np.ndarray, scorer: Scorer) -> dict[str, float]:
        train, found = scorer.trained.matrix, {}
        count = partial(np.bincount, minlength=train.shape[1])
        for name in self.names:
            if name == "gauc":
                found[name] = self._gauc(scorer)
            for k in self.topk if name in OVERALL else ():
                items = Exposure(
                    count(ranked[:, :k].ravel()), count(train.indices), self.tail_ratio
                )
                found[f"{name}@{k}"] = OVERALL[name](items)
        return found

    def _gauc(self, scorer: Scorer) -> float:
        """It needs the rank of every target, which RecBole's collector finds by sorting."""
        import torch
        from recbole.evaluator import Collector, metrics_dict

        # `evaluate` builds no `Config`, which otherwise does this.
        restore_numpy_aliases()
        config = {"metrics": ["gauc"], "topk": self.topk, "metric_decimal_place": _UNROUNDED}
        collector = Collector(config | {"eval_args": {"mode": "full"}, "device": "cpu"})
        for rows in blocks(len(self.users), SCORES_A_BLOCK // scorer.trained.matrix.shape[1]):
            scores = scorer.scores(self.users[rows])
            scores[:, 0] = scores[self.masked[rows].nonzero()] = -np.inf
            targets = self.target[rows].nonzero()
            collector.eval_batch_collect(torch.from_numpy(scores), None, *targets)
        return metrics_dict["gauc"](config).calculate_metric(collector.get_data_struct())["gauc"]
