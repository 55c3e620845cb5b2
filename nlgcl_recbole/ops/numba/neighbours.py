"""Finding each item's nearest items, by co-occurrence or by regression."""

import numpy as np
import scipy.sparse as sp

from nlgcl_recbole.ops.numba.compiling import kernel
from nlgcl_recbole.ops.numba.runtime import Workers, with_scratch
from nlgcl_recbole.ops.numba.selection import best_into, keep_from
from nlgcl_recbole.ops.numba.sparse import Array
from nlgcl_recbole.ops.numba.vectors import dot_rows, prefetch_row

# An evenly spaced sample of this many stands for a larger item's users, or a larger user's items.
MOST_PAIRS = 2000
# Of Gauss-Seidel, in each local regression.
_SWEEPS = 5
# Only what is above 0 makes a link.
_TINY = 1e-37
# How many users ahead their items are asked for.
_AHEAD = 3
# Scratch for a row of items, and two of their values.
_ROWS = np.int32, np.float32, np.float32


def _sides(pairs: sp.csr_array) -> list[tuple[Array, Array]]:
    """Each item's users, and each user's items."""
    return [(s.indptr.astype(np.int64), s.indices.astype(np.int32)) for s in (pairs.tocsc(), pairs)]


@kernel()
def _cooccurring(
    start: int,
    stop: int,
    by_item: tuple[Array, Array],
    by_user: tuple[Array, Array],
    weights: Array,
    scale: Array,
    ids: Array,
    best: Array,
    met: Array,
    found: Array,
    sums: Array,
) -> None:
    (item_ptr, users), (user_ptr, items) = by_item, by_user
    for item in range(start, stop):
        count, step = 0, (item_ptr[item + 1] - item_ptr[item]) // MOST_PAIRS + 1
        for place in range(item_ptr[item], item_ptr[item + 1], step):
            if place + 2 * _AHEAD < len(users):
                prefetch_row(user_ptr, users[place + 2 * _AHEAD])
                prefetch_row(items, user_ptr[users[place + _AHEAD]])
                prefetch_row(weights, user_ptr[users[place + _AHEAD]])
            low, high = user_ptr[users[place]], user_ptr[users[place] + 1]
            stride = (high - low) // MOST_PAIRS + 1
            # An item that only one giant took is like a million others, and gets no links.
            if stride > 1 and item_ptr[item + 1] - item_ptr[item] == 1:
                continue
            sampled = np.float32(step * stride)
            for entry in range(low + item % stride, high, stride):
                met[count] = other = np.uint32(items[entry])
                count += sums[other] == 0
                sums[other] += sampled * weights[entry]
        sums[item] = 0
        for place in range(count):
            found[place] = sums[met[place]] * scale[met[place]]
            sums[met[place]] = 0
        best_into(met, found[: keep_from(_TINY, met, found[:count])], ids[item], best[item])


def cooccurrence(
    pairs: sp.csr_array, weights: Array, scale: Array, n: int, workers: Workers
) -> tuple[Array, Array]:
    """The `n` largest entries of each row of `Rᵀ W diag(scale)` off its diagonal, with their
    columns. `W` is `R` with `weights` as its entries."""
    sides, n_items = _sides(pairs), pairs.shape[1]
    ids, best = np.zeros((n_items, n), np.int32), np.zeros((n_items, n), np.float32)
    # The kernel knows an item that it has met by its sum, which must not be 0.
    factors = weights.astype(np.float32).clip(min=1e-20), scale.astype(np.float32)
    find = with_scratch(_cooccurring, n_items + 1, *_ROWS)
    workers.by_load(find, sides[0][0], 100, *sides, *factors, ids, best)
    workers.group.add_up(ids, best)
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
        for entry in range(item_ptr[item], item_ptr[item + 1]):
            user = users[entry]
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
def _ridge_weights(
    start: int,
    stop: int,
    inverse: Array,
    diagonal: Array,
    ids: Array,
    best: Array,
    items: Array,
    sizes: Array,
    row: Array,
) -> None:
    n = len(inverse)
    for item in range(start, stop):
        for other in range(n):
            entry = inverse[other, item] if other < item else inverse[item, other]
            row[other] = -entry / diagonal[other]
            items[other], sizes[other] = other, abs(row[other])
        sizes[item] = 0
        positive = sizes[: keep_from(_TINY, items, sizes[:n])]
        for place in range(best_into(items, positive, ids[item], best[item])):
            best[item, place] = row[ids[item, place]]


def ridge_weights(inverse: Array, n: int, workers: Workers) -> tuple[Array, Array]:
    """The `n` entries of most size in each row of `I − Q / diag Q`, from `Q`'s upper triangle."""
    ids, best = np.zeros((len(inverse), n), np.int32), np.zeros((len(inverse), n), np.float32)
    find = with_scratch(_ridge_weights, len(inverse) + 1, *_ROWS)
    workers.evenly(
        find, len(inverse), 30 * len(inverse), inverse, inverse.diagonal().copy(), ids, best
    )
    return ids, best


@kernel()
def _local_ridge(
    start: int,
    stop: int,
    ids: Array,
    gram: Array,
    diagonal: Array,
    place_of: Array,
    system: Array,
    out: Array,
    explained: Array,
) -> None:
    n = out.shape[1]
    for item in range(start, stop):
        size, weights = 0, out[item]
        while size < n and ids[item, size]:
            place_of[ids[item, size]] = size
            size += 1
        for place in range(size):
            if place + 1 < size:
                prefetch_row(ids, ids[item, place + 1])
                prefetch_row(gram, ids[item, place + 1])
            row, others, entries = system[place], ids[ids[item, place]], gram[ids[item, place]]
            for other in range(n):
                row[other] = 0
            for entry in range(len(others)):
                row[place_of[np.uint32(others[entry])]] = entries[entry]
        for place in range(size):
            place_of[ids[item, place]] = n
            for other in range(place):
                one, mirrored = system[place, other], system[other, place]
                system[place, other] = system[other, place] = one if one > mirrored else mirrored
        for _ in range(_SWEEPS):
            for place in range(size):
                rest = gram[item, place] - dot_rows(out, item, system, place)
                weight = rest / diagonal[ids[item, place]]
                # With entries left out, a system need not be positive definite.
                weights[place] = -1 if weight < -1 else 1 if weight > 1 else weight
        for place in range(size):
            explained[item] += weights[place] * gram[item, place]


def local_ridge(ids: Array, gram: Array, diagonal: Array, n: int, workers: Workers) -> Array:
    """As `ridge_weights`, but each item is regressed only on the first `n` of its row of `ids`.

    `gram` holds the matrix's entries at `ids`, and all others off the diagonal count as 0.
    """
    weights, explained = np.zeros((len(ids), n), np.float32), np.zeros_like(diagonal)

    def solve(start: int, stop: int) -> None:
        # An item outside the system has the place `n`, a spare column, which saves a branch.
        scratch = np.full(len(ids), n, np.uint8), np.empty((n, n + 1), np.float32)
        _local_ridge(start, stop, ids, gram, diagonal, *scratch, weights, explained)

    workers.evenly(solve, len(ids), n * ids.shape[1])
    workers.group.add_up(weights, explained)
    # `unexplained` is `1 / diag Q`, which turns a weight toward an item into one from it.
    unexplained = np.maximum(diagonal - explained, diagonal / 2)
    return weights * unexplained[ids[:, :n]] / unexplained[:, None]
