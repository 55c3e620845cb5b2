"""Links from each item to its nearest items, and their sums over a user's items."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from nlgcl_recbole.ops.numba.compiling import kernel
from nlgcl_recbole.ops.numba.runtime import Workers
from nlgcl_recbole.ops.numba.sparse import Array
from nlgcl_recbole.ops.numba.topk import bar_for, beats, insert

# An evenly spaced sample of this many stands for a larger item's users, or a larger user's items.
_MOST_PAIRS = 2000
# A signal `x` enters a score as `√x` and as `x`.
N_CURVES = 2


class Links(NamedTuple):
    """`[items, kinds, links]`. Item 0 at a weight of 0 fills a short row."""

    items: Array
    weights: Array


class Histories(NamedTuple):
    """Some users' items, as CSR rows. `weights` has a column for each way to weigh them."""

    indptr: Array
    items: Array
    weights: Array


@kernel()
def _keep_largest(values: Array, items: Array, ids: Array, best: Array) -> None:
    """`ids` and `best` start as zeros, and take only positive values."""
    top, filled = np.float32(0), 0
    for value in values:
        top = max(top, value)
    bar = bar_for(values, len(best), top)
    for place in range(len(values)):
        if values[place] >= bar and beats(values[place], items[place], best[-1], ids[-1]):
            insert(ids, best, filled, items[place], values[place])
            filled += 1


def _sides(pairs: sp.csr_array) -> list[tuple[Array, Array]]:
    """Each item's users, and each user's items."""
    return [(s.indptr.astype(np.int64), s.indices.astype(np.int32)) for s in (pairs.tocsc(), pairs)]


@kernel()
def _cooccurring(
    start: int,
    stop: int,
    by_item: tuple[Array, Array],
    by_user: tuple[Array, Array],
    scale: Array,
    ids: Array,
    best: Array,
) -> None:
    (item_ptr, users), (user_ptr, items) = by_item, by_user
    sums, found = np.zeros(len(scale), np.float32), np.empty(len(scale), np.float32)
    met = np.empty(len(scale) + 1, np.int32)
    for item in range(start, stop):
        count, step = 0, (item_ptr[item + 1] - item_ptr[item]) // _MOST_PAIRS + 1
        for place in range(item_ptr[item], item_ptr[item + 1], step):
            low, high = user_ptr[users[place]], user_ptr[users[place] + 1]
            stride = (high - low) // _MOST_PAIRS + 1
            weight = np.float32(step * stride / (high - low))
            for other in items[low + item % stride : high : stride]:
                met[count] = other
                count += sums[other] == 0
                sums[other] += weight
        sums[item] = 0
        for place in range(count):
            found[place] = sums[met[place]] * scale[met[place]] * scale[item]
            sums[met[place]] = 0
        _keep_largest(found[:count], met, ids[item], best[item])


def cooccurrence(pairs: sp.csr_array, n: int, workers: Workers) -> tuple[Array, Array]:
    """The `n` largest entries of each row of `R̃ᵀR̃` off its diagonal, with their columns."""
    sides, n_items = _sides(pairs), pairs.shape[1]
    scale = np.diff(sides[0][0]).clip(min=1).astype(np.float32) ** np.float32(-0.5)
    ids, best = np.zeros((n_items, n), np.int32), np.zeros((n_items, n), np.float32)
    workers.by_load(_cooccurring, sides[0][0], 100, *sides, scale, ids, best)
    return ids, best


@kernel()
def _gram(
    start: int,
    stop: int,
    by_item: tuple[Array, Array],
    by_user: tuple[Array, Array],
    scale: Array,
    out: Array,
) -> None:
    (item_ptr, users), (user_ptr, items) = by_item, by_user
    for item in range(start, stop):
        row = out[item]
        for user in users[item_ptr[item] : item_ptr[item + 1]]:
            weight = scale[user]
            for place in range(user_ptr[user + 1] - 1, user_ptr[user] - 1, -1):
                if items[place] < item:
                    break
                row[np.uint32(items[place])] += weight


def gram(pairs: sp.csr_array, scale: Array, workers: Workers) -> Array:
    """The upper triangle of `Rᵀ diag(scale) R`, as a dense matrix."""
    sides, out = _sides(pairs.sorted_indices()), np.zeros((pairs.shape[1],) * 2, np.float32)
    workers.by_load(_gram, sides[0][0], 100, *sides, scale, out)
    return out


@kernel()
def _ridge_weights(start: int, stop: int, inverse: Array, ids: Array, best: Array) -> None:
    n = len(inverse)
    row, sizes, items = np.empty(n, np.float32), np.empty(n, np.float32), np.empty(n, np.int32)
    diagonal = np.empty(n, np.float32)
    for other in range(n):
        items[other], diagonal[other] = other, inverse[other, other]
    for item in range(start, stop):
        for other in range(n):
            row[other] = -inverse[min(item, other), max(item, other)] / diagonal[other]
            sizes[other] = abs(row[other])
        sizes[item] = 0
        _keep_largest(sizes, items, ids[item], best[item])
        for place in range(ids.shape[1]):
            best[item, place] = row[ids[item, place]] if best[item, place] else 0


def ridge_weights(inverse: Array, n: int, workers: Workers) -> tuple[Array, Array]:
    """The `n` entries of most size in each row of `I − Q / diag Q`, from `Q`'s upper triangle."""
    ids, best = np.zeros((len(inverse), n), np.int32), np.zeros((len(inverse), n), np.float32)
    workers.evenly(_ridge_weights, len(inverse), 30 * len(inverse), inverse, ids, best)
    return ids, best


@kernel(fastmath=False)
def _spread(history: Histories, user: int, links: Links, sums: Array) -> None:
    """`sums[kind, way, item]` gains each link from the user's items."""
    for entry in range(history.indptr[user], history.indptr[user + 1]):
        own = history.items[entry]
        for kind in range(sums.shape[0]):
            others, weights = links.items[own, kind], links.weights[own, kind]
            for way in range(sums.shape[1]):
                share, row = history.weights[entry, way], sums[kind, way]
                for link in range(len(others)):
                    row[np.uint32(others[link])] += share * weights[link]


@kernel(fastmath=False)
def sparse_terms(history: Histories, links: Links, own: Array, slopes: Array, out: Array) -> None:
    """`out[user, item] = Σ slopes[kind, way] · (√x, x)`, where `x` sums the links to the item.

    `own` adds a value to each of the users' own items. Whole rows are faster than sparse ones,
    since a user's links reach thousands of items.
    """
    kinds, ways, _ = slopes.shape
    sums, zero = np.zeros((kinds, ways, out.shape[1]), np.float32), np.float32(0)
    for user in range(len(out)):
        _spread(history, user, links, sums)
        row = out[user]
        row[:] = 0
        for kind in range(kinds):
            for way in range(ways):
                x, of_root, of_x = sums[kind, way], slopes[kind, way, 0], slopes[kind, way, 1]
                for item in range(len(row)):
                    value, x[item] = x[item], zero
                    row[item] += of_root * np.sqrt(value if value > zero else zero) + of_x * value
        for entry in range(history.indptr[user], history.indptr[user + 1]):
            row[history.items[entry]] += own[entry]


@kernel(fastmath=False)
def _signals(
    start: int, stop: int, history: Histories, links: Links, at: Array, out: Array
) -> None:
    _, _, kinds, ways = out.shape
    sums = np.empty((kinds, ways, len(links.items)), np.float32)
    for user in range(start, stop):
        sums.ravel()[:] = 0
        _spread(history, user, links, sums)
        for place in range(at.shape[1]):
            for kind in range(kinds):
                for way in range(ways):
                    out[user, place, kind, way] = sums[kind, way, at[user, place]]


def signals(history: Histories, links: Links, at: Array, workers: Workers) -> Array:
    """What `sparse_terms` weighs, at a row of items each: `[users, items, kinds, ways, curves]`."""
    x = np.empty((*at.shape, links.items.shape[1], history.weights.shape[1]), np.float32)
    workers.evenly(_signals, len(at), len(links.items), history, links, at, x)
    return np.stack([np.sqrt(x.clip(min=0)), x], -1)
