"""What the studies `uniformity` and `sparsity` measure on a trained model, in its worker."""

from typing import TYPE_CHECKING

import numpy as np

from nlgcl_recbole.data.split import Split
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.scoring.scorer import Scorer, VectorScorer
from nlgcl_recbole.store.result import Arrays

if TYPE_CHECKING:
    from nlgcl_recbole.scoring.evaluator import Evaluation

_SAMPLE = 3000


def _sample(degree: np.ndarray) -> np.ndarray:
    """The same trained nodes for every model."""
    return np.random.default_rng(0).permutation(np.flatnonzero(degree))[:_SAMPLE]


def _uniformity(unit: np.ndarray) -> float:
    squares = 2 - 2 * (unit @ unit.T)[np.triu_indices(len(unit), 1)]
    return float(np.log(np.exp(-2 * squares).mean()))


def geometry(scorer: Scorer, split: Split, tested: "Evaluation") -> Arrays:
    """Alignment and uniformity (Wang and Isola, ICML 2020), and users' angles under t-SNE."""
    from sklearn.manifold import TSNE
    from sklearn.preprocessing import normalize

    if not isinstance(scorer, VectorScorer):
        raise UserError("It has no user and item vectors.")
    users, items = normalize(scorer.user_vectors), normalize(scorer.item_vectors)
    some_users, some_items = (_sample(split.pairs["train"].sum(axis)) for axis in (1, 0))
    rows, columns = tested.target.nonzero()
    plane = TSNE(perplexity=min(30, len(some_users) / 3), random_state=0).fit_transform(
        users[some_users]
    )
    plane -= plane.mean(0)
    return {
        "angles": np.arctan2(plane[:, 1], plane[:, 0]),
        "alignment": np.square(users[tested.users[rows]] - items[columns]).sum(1).mean(),
        "user_uniformity": np.array(_uniformity(users[some_users])),
        "item_uniformity": np.array(_uniformity(items[some_items])),
    }


def reach(_: Scorer, split: Split, tested: "Evaluation") -> Arrays:
    """At the smallest `topk`: which test pairs are found, and the share of items shown."""
    train, ranked = split.pairs["train"], tested.ranked[:, : min(tested.topk)]
    rows, columns = tested.target.nonzero()
    return {
        "activity": np.diff(train.indptr)[tested.users],
        "popularity": train.sum(0)[columns],
        "found": (ranked[rows] == columns[:, None]).any(1),
        "coverage": np.array(np.count_nonzero(np.unique(ranked)) / (train.shape[1] - 1)),
    }
