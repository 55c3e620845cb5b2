"""Sums of the links from a user's items, and the terms that they add to a score."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from nlgcl_recbole.ops.numba.compiling import helper, kernel
from nlgcl_recbole.ops.numba.pairs import Pairs
from nlgcl_recbole.ops.numba.runtime import Workers
from nlgcl_recbole.ops.numba.sparse import Array, Csr
from nlgcl_recbole.ops.numba.vectors import RUN, find_at_least, prefetch_row

# A sum `x` enters a score as `√x`, as `x`, and as `x / (x + _FAINT)`: whether there is any link.
N_CURVES, _FAINT = 3, 0.01
# The sparse terms of this many users stay in a thread's cache.
USERS_A_TILE = 96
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


class _Scratch(NamedTuple):
    """The first two hold zeros between users."""

    is_reached: Array
    # `[items, planes]`, with a plane for each kind and way. Then one plane's, at the items reached.
    sums: Array
    reached_sums: Array
    # Only the first so many kinds of link are followed.
    n_kinds: int


def _scratch(history: Histories, links: Links, n_kinds: int) -> _Scratch:
    n_items, planes = len(links.items), n_kinds * history.weights.shape[1]
    is_reached = np.zeros(-(-n_items // RUN) * RUN, np.int8)
    sums = np.zeros((n_items, planes), np.float32)
    return _Scratch(is_reached, sums, np.empty(n_items, np.float32), n_kinds)


@kernel(fastmath=False)
def _add_terms(x: Array, slopes: Array, out: Array) -> None:
    of_root, of_x, of_any = slopes[0], slopes[1], slopes[2]
    for place in range(len(out)):
        size = x[place] if x[place] > 0 else np.float32(0)
        share = size / (size + np.float32(_FAINT))
        out[place] += of_root * np.sqrt(size) + of_x * x[place] + of_any * share


@helper(fastmath=False)
def _spread(history: Histories, user: int, links: Links, scratch: _Scratch) -> None:
    """`sums[item]` gains each link from the user's items."""
    is_reached, sums, _, n_kinds = scratch
    ways = history.weights.shape[1]
    for entry in range(history.indptr[user], history.indptr[user + 1]):
        own = history.items[entry]
        if entry + 1 < len(history.items):
            prefetch_row(links.items, history.items[entry + 1])
            prefetch_row(links.weights, history.items[entry + 1])
        for kind in range(n_kinds):
            items, strengths = links.items[own, kind], links.weights[own, kind]
            for way in range(ways):
                share, plane = history.weights[entry, way], np.uint32(kind * ways + way)
                for link in range(len(items)):
                    item = np.uint32(items[link])
                    sums[item, plane] += share * strengths[link]
                    is_reached[item] = 1


@kernel(fastmath=False)
def _sparse_terms(
    history: Histories, links: Links, own: Array, slopes: Array, scratch: _Scratch, out: Csr
) -> None:
    is_reached, sums, reached_sums, _ = scratch
    for user in range(len(out.indptr) - 1):
        first, end = history.indptr[user], history.indptr[user + 1]
        _spread(history, user, links, scratch)
        for entry in range(first, end if len(own) else first):
            is_reached[history.items[entry]] = 1
        items = out.indices[out.indptr[user] :]
        count = find_at_least(is_reached, 1, items)
        out.indptr[user + 1] = out.indptr[user] + count
        values = out.weights[out.indptr[user] : out.indptr[user + 1]]
        for place in range(count):
            values[place], is_reached[np.uint32(items[place])] = 0, 0
        for plane in range(len(slopes)):
            for place in range(count):
                item = np.uint32(items[place])
                reached_sums[place], sums[item, plane] = sums[item, plane], 0
            _add_terms(reached_sums, slopes[plane], values)
        if len(own):
            for entry in range(first, end):
                sums[history.items[entry], 0] = own[entry]
            for place in range(count):
                values[place] += sums[items[place], 0]
                sums[items[place], 0] = 0


def sparse_terms(history: Histories, links: Links, own: Array, slopes: Array) -> Iterator[Csr]:
    """`Σ slopes[kind, way] · curves(x)`, where `x` sums the links to an item, for the items that a
    user's links reach. Any `own` adds a value to each of the users' own items.

    It gives a tile of users at a time.
    """
    n_items, _, n_links = links.items.shape
    # Kinds and ways with no slope add nothing, and the item filter has only one of each.
    kinds = int(np.flatnonzero(slopes.any((1, 2))).max(initial=0)) + 1
    ways = np.flatnonzero(slopes.any((0, 2))).tolist() or [0]
    history = history._replace(weights=history.weights.take(ways, 1))
    slopes = slopes[:kinds].take(ways, 1).reshape(-1, N_CURVES)
    scratch = _scratch(history, links, kinds)
    for low in range(0, len(history.indptr) - 1, USERS_A_TILE):
        tile = history._replace(indptr=history.indptr[low : low + USERS_A_TILE + 1])
        room = (np.diff(tile.indptr) * (kinds * n_links + 1)).clip(max=n_items).sum()
        out = Csr(0 * tile.indptr, np.empty(room, np.int32), np.empty(room, np.float32))
        _sparse_terms(tile, links, own, slopes, scratch, out)
        yield out


def term_rows(
    history: Histories, links: Links, own: Array, slopes: Array
) -> Iterator[sp.csr_array]:
    for indptr, items, values in sparse_terms(history, links, own, slopes):
        yield sp.csr_array((values, items, indptr), (len(indptr) - 1, len(links.items)))


@kernel(fastmath=False)
def _sums(
    start: int,
    stop: int,
    history: Histories,
    links: Links,
    at: Pairs,
    scratch: _Scratch,
    out: Array,
) -> None:
    for user in range(start, stop):
        # Only these sums are read, so only they need clearing.
        for pair in range(at.indptr[user], at.indptr[user + 1]):
            for plane in range(out.shape[1]):
                scratch.sums[at.items[pair], plane] = 0
        _spread(history, user, links, scratch)
        for pair in range(at.indptr[user], at.indptr[user + 1]):
            for plane in range(out.shape[1]):
                out[pair, plane] = scratch.sums[at.items[pair], plane]


def sums(history: Histories, links: Links, at: Pairs, workers: Workers = _ALONE) -> Array:
    """The `x` of `sparse_terms` at some items of each user: `[pairs, kinds, ways]`."""
    planes = links.items.shape[1], history.weights.shape[1]
    x = np.empty((len(at.items), math.prod(planes)), np.float32)

    def fill(start: int, stop: int) -> None:
        _sums(start, stop, history, links, at, _scratch(history, links, planes[0]), x)

    workers.evenly(fill, len(at.indptr) - 1, len(links.items))
    return x.reshape(len(x), *planes)


def terms(x: Array, slopes: Array) -> Array:
    """What `sums` add to each pair's score, in the same bits as `sparse_terms` gives."""
    out = np.zeros(len(x), np.float32)
    for kind, way in np.ndindex(slopes.shape[:2]):
        _add_terms(x[:, kind, way].copy(), slopes[kind, way], out)
    return out


def signals(history: Histories, links: Links, at: Array, workers: Workers) -> Array:
    """What `sparse_terms` weighs, at a row of items each: `[pairs, kinds, ways, curves]`."""
    x = sums(history, links, Pairs.of_rows(at), workers)
    size = x.clip(min=0)
    return np.stack([np.sqrt(size), x, size / (size + _FAINT)], -1)
