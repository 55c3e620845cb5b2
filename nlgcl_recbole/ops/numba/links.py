"""Sums of the links from a user's items, and the terms that they add to a score."""

from typing import NamedTuple

import numpy as np

from nlgcl_recbole.ops.numba.compiling import inlined, kernel
from nlgcl_recbole.ops.numba.runtime import Workers
from nlgcl_recbole.ops.numba.sparse import Array

# A sum `x` enters a score as `√x`, as `x`, and as `x / (x + _FAINT)`: whether there is any link.
N_CURVES, _FAINT = 3, 0.01
# In the time that it takes to follow one link, vector instructions pass this many items.
_ITEMS_A_LINK = 10


class Links(NamedTuple):
    """`[items, kinds, links]`. Item 0 at a weight of 0 fills a short row."""

    items: Array
    weights: Array


class Histories(NamedTuple):
    """Some users' items, as CSR rows. `weights` has a column for each way to weigh them."""

    indptr: Array
    items: Array
    weights: Array


@kernel(fastmath=False)
def _spread(history: Histories, user: int, links: Links, kind: int, way: int, sums: Array) -> None:
    """`sums[item]` gains each link from the user's items."""
    for entry in range(history.indptr[user], history.indptr[user + 1]):
        own, share = history.items[entry], history.weights[entry, way]
        for link in range(links.items.shape[2]):
            sums[np.uint32(links.items[own, kind, link])] += share * links.weights[own, kind, link]


@inlined
def _term(x: float, of_root: float, of_x: float, of_any: float) -> float:
    size = x if x > 0 else np.float32(0)
    return of_root * np.sqrt(size) + of_x * x + of_any * (size / (size + np.float32(_FAINT)))


@kernel(fastmath=False)
def sparse_terms(history: Histories, links: Links, own: Array, slopes: Array, out: Array) -> None:
    """`out[user, item] = Σ slopes[kind, way] · curves(x)`, where `x` sums the links to the item.

    `own` adds a value to each of the users' own items.
    """
    sums, n_links = np.zeros(out.shape[1], np.float32), links.items.shape[2]
    for user in range(len(out)):
        row, entries = out[user], range(history.indptr[user], history.indptr[user + 1])
        for item in range(len(row)):
            row[item] = 0
        for kind, way in np.ndindex(slopes.shape[:2]):
            of_root, of_x, of_any = slopes[kind, way]
            if not (of_root or of_x or of_any):
                continue
            _spread(history, user, links, kind, way, sums)
            # Both ways give the same bits. A whole row is the faster unless the links are few.
            if len(entries) * n_links * _ITEMS_A_LINK > len(row):
                for item in range(len(row)):
                    row[item] += _term(sums[item], of_root, of_x, of_any)
                    sums[item] = 0
                continue
            for entry in entries:
                for link in range(n_links):
                    other = np.uint32(links.items[history.items[entry], kind, link])
                    row[other] += _term(sums[other], of_root, of_x, of_any)
                    sums[other] = 0
        for entry in entries:
            row[history.items[entry]] += own[entry]


@kernel(fastmath=False)
def _signals(
    start: int, stop: int, history: Histories, links: Links, at: Array, out: Array
) -> None:
    sums = np.zeros(len(links.items), np.float32)
    for user in range(start, stop):
        for kind, way in np.ndindex(out.shape[2:]):
            # Only these sums are read, so only they need clearing.
            for item in at[user]:
                sums[item] = 0
            _spread(history, user, links, kind, way, sums)
            for place in range(at.shape[1]):
                out[user, place, kind, way] = sums[at[user, place]]


def signals(history: Histories, links: Links, at: Array, workers: Workers) -> Array:
    """What `sparse_terms` weighs, at a row of items each: `[users, items, kinds, ways, curves]`."""
    x = np.empty((*at.shape, links.items.shape[1], history.weights.shape[1]), np.float32)
    workers.evenly(_signals, len(at), len(links.items), history, links, at, x)
    size = x.clip(min=0)
    return np.stack([np.sqrt(size), x, size / (size + _FAINT)], -1)
