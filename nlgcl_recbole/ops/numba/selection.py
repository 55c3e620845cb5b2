"""The best few of many scores. A tie goes to the lower id."""

import numpy as np

from nlgcl_recbole.ops.numba.compiling import helper
from nlgcl_recbole.ops.numba.sparse import Array

_HALVINGS = 24
LOWEST = float(np.finfo(np.float32).min)


@helper()
def bar_for(scores: Array, k: int, low: float, high: float) -> float:
    """A score that at least `k` of these reach, and few more; or `low`. None is above `high`."""
    for _ in range(_HALVINGS if len(scores) > k else 0):
        middle, count = np.float32((low + high) / 2), np.int32(0)
        for place in range(len(scores)):
            count = np.int32(count + np.int32(scores[place] >= middle))
        if count < k:
            high = float(middle)
        else:
            low = float(middle)
            if count <= k + k // 16:
                break
    return low


@helper()
def keep_from(bar: float, items: Array, scores: Array) -> int:
    """Moves those that reach the bar to the front, and counts them."""
    kept = np.uint64(0)
    for place in range(len(scores)):
        items[kept], scores[kept] = items[place], scores[place]
        kept += np.uint64(scores[place] >= bar)
    return np.int64(kept)  # type: ignore[return-value]


# Only so is the search for the extremes vectorised.
@helper(fastmath={"nnan", "nsz", "reassoc"})
def keep_near_best(items: Array, scores: Array, k: int, slack: float) -> int:
    """As `keep_from`, for at least the best `k` and all within `slack` of them."""
    if len(scores) <= k:
        return len(scores)
    low = high = scores[0]
    for place in range(len(scores)):
        low = scores[place] if scores[place] < low else low
        high = scores[place] if scores[place] > high else high
    return keep_from(bar_for(scores, k, np.float64(low), np.float64(high)) - slack, items, scores)


@helper(fastmath=False)
def best_into(items: Array, scores: Array, ids: Array, best: Array) -> int:
    """Sorts the best into `ids` and `best`, and counts them. It overwrites what it is given."""
    k, filled = len(ids), 0
    for entry in range(keep_near_best(items, scores, k, 0.0)):
        item, score, place = items[entry], scores[entry], filled
        while place > 0 and (
            score > best[place - 1] or (score == best[place - 1] and item < ids[place - 1])
        ):
            if place < k:
                ids[place], best[place] = ids[place - 1], best[place - 1]
            place -= 1
        if place < k:
            ids[place], best[place] = item, score
            filled += filled < k
    return filled
