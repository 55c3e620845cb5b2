"""Simple recommenders that every figure is printed beside. None is tuned."""

import numpy as np

from nlgcl_recbole.scoring import links
from nlgcl_recbole.scoring.blend import BlendScorer, Weights
from nlgcl_recbole.scoring.past import Past
from nlgcl_recbole.scoring.scorer import Scorer, TrainingPairs, VectorScorer


def references(past: Past, cooccurring: links.Neighbours, threads: int | None) -> dict[str, Scorer]:
    trained, (n_users, n_items) = TrainingPairs(past.pairs, past.trend), past.pairs.shape
    ones, nothing = np.ones((n_users, 1), np.float32), np.zeros((n_items, 1), np.float32)
    popular = VectorScorer(trained, ones, trained.popular_order[:, None]).on_threads(threads)

    weights = Weights.zeros(past, kinds=1)
    # Where there are times, the history is weighed by age. Popularity only orders unlinked items.
    weights.links[0, int(past.is_timed), 0], weights.popularity[0] = 1, 1e-6
    # Under repeats, the user's own items lead, by their count with the slower decay.
    weights.own_items[4:5] = 1
    items, strengths = cooccurring
    if past.is_timed:
        # An item that is in season counts for more.
        strengths = strengths * np.sqrt((past.trend + 0.1) / (past.popularity + 1))[items]
    stacked = links.stacked([(items, strengths)], past.popularity)
    item_filter = BlendScorer(
        trained, ones, nothing, past=past, links=stacked, weights=weights, threads=threads
    )
    return {"trending" if past.is_timed else "popularity": popular, "item_filter": item_filter}
