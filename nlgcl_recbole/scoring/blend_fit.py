"""Building a blend, and fitting its weights to validation pairs."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from nlgcl_recbole.scoring import links
from nlgcl_recbole.scoring.blend import BlendScorer, Weights
from nlgcl_recbole.scoring.evaluator import Evaluation, Evaluator, hits
from nlgcl_recbole.scoring.past import Past
from nlgcl_recbole.scoring.scorer import TrainingPairs, VectorScorer

# The fit's evaluator ranks at most this many users, this deep.
MOST_USERS, CANDIDATES = 4000, 100
_NEWTON_STEPS = 3
# The pull toward the prior, in units of one user's evidence.
_PULL = 1.0
# Some of the fit always stays, so that ties are broken and exported vectors differ by user.
_FARTHEST = 0.95
# The sparse terms can double the time of a list, so they go if they surely add less than this.
_NEGLIGIBLE = 0.005
# In an update, the weights so far count as this many users' evidence.
_MEMORY = 500


class Fit(NamedTuple):
    weights: Weights
    # For each group of signals, the share of the candidates' NDCG@10 that is lost without it.
    contributions: dict[str, float]
    # The share of the metric that the dot product keeps without the sparse terms, where measured.
    dot_product_share: float | None
    # How far the weights moved toward popularity's, from 0 to 1.
    toward_popularity: float


def blend_of(
    model: VectorScorer, past: Past, cooccurring: links.Neighbours, threads: int
) -> BlendScorer:
    """A blend with the prior's weights. `past` may hold pairs that the model never saw."""
    users, has_vector = np.arange(len(model.user_vectors)), model.trained.has_item[:, None]
    later = past.pairs if past.pairs.nnz > model.trained.matrix.nnz else None
    user_vectors = model.user_vectors if later is None else model.vectors_of(users, later)
    item_vectors = np.where(has_vector, model.item_vectors, 0)
    linked = item_vectors * links.linkable(past)[:, None]
    # Ridge links gained nothing on logs.
    kinds = [cooccurring, links.by_cosine(linked, 3 if past.is_timed else 8, threads)]
    kinds += [] if past.is_timed else [links.by_ridge(past, threads)]
    if later is not None:
        # An item that the model never saw points where its users do, at the usual length.
        length = np.median(np.linalg.norm(item_vectors[model.trained.has_item], axis=1))
        folded = length * links.unit(later.T.astype(np.float32) @ links.unit(user_vectors))
        item_vectors = np.where(has_vector, item_vectors, folded)
    return BlendScorer(
        TrainingPairs(past.pairs, past.trend),
        user_vectors,
        item_vectors,
        model.fold_in,
        past=past,
        links=links.stacked(kinds, past.popularity),
        weights=_prior(past, len(kinds)),
        threads=threads,
    )


def _prior(past: Past, kinds: int) -> Weights:
    """About the mean of what the benchmark sets chose. With few users, the fit stays near it."""
    prior = Weights.zeros(past, kinds)
    if past.is_timed:
        prior.model[:], prior.history[:] = (0.2, 0.5), (-0.3, 0.1, 0.4)
        prior.popularity[:], prior.links[..., 0] = (0, 0.3, 1.1, -0.3, 0.2, -0.2, -0.3), 0.3
    else:
        prior.model[:], prior.popularity[:] = (0.6, 0.1), 0.3
        prior.links[:, 0, 0] = 1, 0.5, 2
    if past.repeats:
        prior.own_items[:8] = 1.5, 0, -0.2, 0, 1, 0.3, 0, 0
    return prior


class Shortlists:
    """The candidates of users who have a validation pair among them, with their signals."""

    def __init__(
        self, blend: BlendScorer, ranking: Evaluation, worth: sp.csr_array | None = None
    ) -> None:
        is_hit = hits(ranking.ranked, ranking.target)
        kept = np.flatnonzero(is_hit.any(1) & blend.has_user[ranking.users])
        self.is_hit, self.is_padding = is_hit[kept], ranking.ranked[kept] == 0
        self.n_wanted = np.diff(ranking.target.indptr)[kept].clip(max=10)
        users, items = ranking.users[kept], ranking.ranked[kept]
        self.signals = blend.signals(users, items) if len(kept) else np.zeros(0)
        # As in NDCG@10, a user with more pairs weighs each of them less.
        wanted = (self.is_hit / self.n_wanted[:, None]).astype(np.float32)
        if worth is not None and len(kept):
            rows, places = self.is_hit.nonzero()
            wanted[rows, places] *= worth[users[rows], items[rows, places]]
        self.wanted = wanted * np.float32(len(kept) / (wanted.sum() or 1))

    def _scores(self, weights: np.ndarray) -> np.ndarray:
        return np.where(self.is_padding, -1e9, self.signals @ weights.astype(np.float32))

    def loss(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """`−Σ wanted · log softmax(scores)`, and the softmax."""
        scores = self._scores(weights)
        scores -= scores.max(1, keepdims=True)
        totals = (chances := np.exp(scores)).sum(1, keepdims=True)
        return -(self.wanted * (scores - np.log(totals))).sum(dtype=float), chances / totals

    def derivatives(self, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        centred = (self.signals - chances[:, None] @ self.signals).reshape(chances.size, -1)
        expected = (chances * self.wanted.sum(1, keepdims=True)).reshape(-1, 1)
        return -self.wanted.ravel() @ centred, centred.T @ (expected * centred)

    def improved(self, weights: np.ndarray, prior: np.ndarray) -> np.ndarray:
        def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
            loss, chances = self.loss(weights)
            return loss + _PULL * np.square(weights - prior).sum() / 2, chances

        value, chances = objective(weights)
        for _ in range(_NEWTON_STEPS):
            gradient, hessian = self.derivatives(chances)
            pulled = hessian + _PULL * np.eye(len(prior)), gradient + _PULL * (weights - prior)
            step = np.linalg.solve(*pulled)
            for length in (1, 0.5, 0.25, 0.1):
                if (tried := objective(weights - length * step))[0] <= value:
                    weights, (value, chances) = weights - length * step, tried
                    break
        return weights

    def ndcg(self, weights: np.ndarray) -> float:
        best = np.argsort(-self._scores(weights), axis=1)[:, :10]
        gains = 1 / np.log2(np.arange(10) + 2)
        found = np.take_along_axis(self.is_hit, best, 1) @ gains
        return float((found / gains.cumsum()[self.n_wanted - 1]).sum())


def fit_weights(blend: BlendScorer, sample: Evaluator, worth: sp.csr_array | None = None) -> Fit:
    """`sample` judges by one metric of each user's accuracy. `worth` weighs its pairs: a fit to
    equal pairs would undo the weights that the model has learnt from."""

    def judged(weights: Weights, depth: int = 1) -> Evaluation:
        return sample.deepened(depth).evaluate(replace(blend, weights=weights))

    weights = prior = blend.weights
    # With times, the prior is further from the best weights, and so are the first candidates.
    for _ in range(2 if blend.past.is_timed else 1):
        shortlists = Shortlists(blend, judged(weights, CANDIDATES), worth)
        if not len(shortlists.signals):
            return Fit(prior, {}, None, 0.0)
        weights = prior.shaped(shortlists.improved(weights.flat, prior.flat))

    def moved(to: Weights, share: float) -> Weights:
        return prior.shaped(weights.flat + share * (to.flat - weights.flat))

    # A softmax fit can rank below the best single signal, so the metric has the last word.
    best = judged(weights)
    for single in (_only(prior, choose) for choose in _SINGLE_SIGNALS):
        if share := min(_trust(judged(single), best), _FARTHEST):
            best = judged(weights := moved(single, share))
    # Against popularity, or with times a trend, it is the blend that must prove its lead.
    popular = _only(prior, lambda weights: weights.popularity[:3][-1:])
    simple = judged(popular)
    if doubt := min(1 - _trust(best, simple), _FARTHEST) * (best.merit != simple.merit):
        best = judged(weights := moved(popular, doubt))

    if _is_as_good(of_dense := judged(weights.dense), best):
        weights, best = weights.dense, of_dense

    whole, contributions = shortlists.ndcg(weights.flat), {}
    for name, group in weights._asdict().items():
        if group.size and whole:
            without = weights._replace(**{name: 0 * group})
            contributions[name] = 1 - shortlists.ndcg(without.flat) / whole
    return Fit(weights, contributions, of_dense.merit / best.merit if best.merit else None, doubt)


def nudged(blend: BlendScorer, sample: Evaluator, worth: sp.csr_array | None) -> Weights:
    """The weights, moved toward those that best predict a few further pairs."""
    weights = blend.weights
    shortlists = Shortlists(blend, sample.deepened(CANDIDATES).evaluate(blend), worth)
    if not (n_users := len(shortlists.signals)):
        return weights
    if not blend.has_terms:
        # Training has left them out, and a signal of 0 keeps its weight.
        shortlists.signals *= weights.shaped(np.ones_like(weights.flat)).dense.flat
    step = shortlists.improved(weights.flat, weights.flat) - weights.flat
    return weights.shaped(weights.flat + step * n_users / (n_users + _MEMORY))


def _lead(one: Evaluation, other: Evaluation) -> tuple[float, float]:
    """The first one's mean lead, and two standard errors of it."""
    (ours,), (theirs,) = one.per_user.values(), other.per_user.values()
    return float(np.mean(ours - theirs)), 2 * float(np.std(ours - theirs)) / len(ours) ** 0.5


def _trust(one: Evaluation, other: Evaluation) -> float:
    """From 0 to 1, as the first one's lead grows to two standard errors."""
    lead, margin = _lead(one, other)
    return min(1, (max(0, lead) / margin) ** 2) if margin else float(lead > 0)


def _is_as_good(simpler: Evaluation, other: Evaluation) -> bool:
    """Few users may have the same hits by chance, so it takes a whole sample to show this."""
    return len(other.users) >= MOST_USERS and sum(_lead(other, simpler)) < _NEGLIGIBLE * other.merit


def _only(like: Weights, choose: Callable[[Weights], np.ndarray]) -> Weights:
    weights = like.shaped(0 * like.flat)
    choose(weights)[:] = 1
    return weights


# The model, and co-occurrence.
_SINGLE_SIGNALS: tuple[Callable[[Weights], np.ndarray], ...] = (
    lambda weights: weights.model[:1],
    lambda weights: weights.links[0, :, 0],
)
