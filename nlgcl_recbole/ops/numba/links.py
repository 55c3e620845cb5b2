"""Sums of the links from a user's items, and the terms that they add to a score."""

from typing import NamedTuple

import numpy as np

from nlgcl_recbole.ops.numba.compiling import inlined, kernel
from nlgcl_recbole.ops.numba.pairs import Pairs
from nlgcl_recbole.ops.numba.runtime import Workers
from nlgcl_recbole.ops.numba.sparse import Array

# A sum `x` enters a score as `√x`, as `x`, and as `x / (x + _FAINT)`: whether there is any link.
N_CURVES, _FAINT = 3, 0.01
# In the time that it takes to follow one link, vector instructions pass this many items.
_ITEMS_A_LINK = 10
# The sparse terms of this many users stay in a thread's cache.
USERS_A_TILE = 24
_ALONE = Workers(1)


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


def mean_terms(history: Histories, links: Links, slopes: Array, shares: Array) -> Array:
    """For each user, the mean of what links add to every item, weighted by `shares`."""
    own, means = np.zeros(len(history.items), np.float32), []
    for low in range(0, len(history.indptr) - 1, USERS_A_TILE):
        tile = history._replace(indptr=history.indptr[low : low + USERS_A_TILE + 1])
        rows = np.empty((len(tile.indptr) - 1, len(shares)), np.float32)
        sparse_terms(tile, links, own, slopes, rows)
        means.append(np.einsum("ui,i->u", rows, shares))
    return np.concatenate(means)


@kernel(fastmath=False)
def _sums(start: int, stop: int, history: Histories, links: Links, at: Pairs, out: Array) -> None:
    sums = np.zeros(len(links.items), np.float32)
    for user in range(start, stop):
        pairs = range(at.indptr[user], at.indptr[user + 1])
        for kind, way in np.ndindex(out.shape[1:]):
            # Only these sums are read, so only they need clearing.
            for pair in pairs:
                sums[at.items[pair]] = 0
            _spread(history, user, links, kind, way, sums)
            for pair in pairs:
                out[pair, kind, way] = sums[at.items[pair]]


def sums(history: Histories, links: Links, at: Pairs, workers: Workers = _ALONE) -> Array:
    """The `x` of `sparse_terms` at some items of each user: `[pairs, kinds, ways]`."""
    x = np.empty((len(at.items), links.items.shape[1], history.weights.shape[1]), np.float32)
    workers.evenly(_sums, len(at.indptr) - 1, len(links.items), history, links, at, x)
    return x


@kernel(fastmath=False)
def _terms(x: Array, slopes: Array, out: Array) -> None:
    for kind, way in np.ndindex(slopes.shape[:2]):
        of_root, of_x, of_any = slopes[kind, way]
        for pair in range(len(out)):
            out[pair] += _term(x[pair, kind, way], of_root, of_x, of_any)


def terms(x: Array, slopes: Array) -> Array:
    """What `sums` add to each pair's score, in the same bits as `sparse_terms` gives."""
    out = np.zeros(len(x), np.float32)
    _terms(x, slopes, out)
    return out


def signals(history: Histories, links: Links, at: Array, workers: Workers) -> Array:
    """What `sparse_terms` weighs, at a row of items each: `[pairs, kinds, ways, curves]`."""
    x = sums(history, links, Pairs.of_rows(at), workers)
    size = x.clip(min=0)
    return np.stack([np.sqrt(size), x, size / (size + _FAINT)], -1)
