"""Sums of the links from a user's items, and the terms that they add to a score."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from nlgcl_recbole.ops.numba.compiling import kernel
from nlgcl_recbole.ops.numba.pairs import Pairs
from nlgcl_recbole.ops.numba.runtime import Workers
from nlgcl_recbole.ops.numba.sparse import Array, Csr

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
    """One user's items are numbered as they are met, so that their sums lie close together."""

    slots: Array
    met: Array
    places: Array
    sums: Array


@kernel(fastmath=False)
def _add_terms(x: Array, slopes: Array, out: Array) -> None:
    """`x` is left as zeros."""
    of_root, of_x, of_any = slopes[0], slopes[1], slopes[2]
    for place in range(len(out)):
        size = x[place] if x[place] > 0 else np.float32(0)
        share = size / (size + np.float32(_FAINT))
        out[place] += of_root * np.sqrt(size) + of_x * x[place] + of_any * share
        x[place] = 0


@kernel(fastmath=False)
def _number(items: Array, slots: Array, met: Array, count: int, places: Array) -> int:
    """`places` become the items' places in `met`, which those that are new join."""
    for link in range(len(items)):
        item = np.uint32(items[link])
        # A slot may be left from another user, and is then not confirmed by `met`.
        slot = np.uint32(slots[item])
        is_new = (slot >= count) | (met[slot] != item)
        place = count if is_new else np.int64(slot)
        met[count], slots[item], places[link] = item, place, place
        count += is_new
    return count


@kernel(fastmath=False)
def _sparse_terms(
    history: Histories, links: Links, own: Array, slopes: Array, scratch: _Scratch, out: Csr
) -> None:
    slots, met, places, sums = scratch
    for user in range(len(out.indptr) - 1):
        entries, count = slice(history.indptr[user], history.indptr[user + 1]), 0
        items, shares = history.items[entries], history.weights[entries]
        values = out.weights[out.indptr[user] :]
        for kind in range(len(slopes)):
            for entry in range(len(items)):
                count = _number(links.items[items[entry], kind], slots, met, count, places)
                strengths = links.weights[items[entry], kind]
                for way in range(len(sums)):
                    share, its_sums = shares[entry, way], sums[way]
                    for link in range(len(strengths)):
                        its_sums[np.uint32(places[link])] += share * strengths[link]
            for way in range(len(sums)):
                _add_terms(sums[way], slopes[kind, way], values[:count])
        for entry in range(len(items) if len(own) else 0):
            count = _number(items[entry : entry + 1], slots, met, count, places)
            values[places[0]] += own[entries.start + entry]
        indices = out.indices[out.indptr[user] :]
        for place in range(count):
            indices[place] = met[place]
        out.indptr[user + 1] = out.indptr[user] + count


def sparse_terms(history: Histories, links: Links, own: Array, slopes: Array) -> Iterator[Csr]:
    """`Σ slopes[kind, way] · curves(x)`, where `x` sums the links to an item, for the items that a
    user's links reach. Any `own` adds a value to each of the users' own items.

    It gives a tile of users at a time, with each row's items in no order.
    """
    n_items, kinds, n_links = links.items.shape
    numbers = (np.zeros(size, np.int32) for size in (n_items, n_items + 1, n_links + 1))
    scratch = _Scratch(*numbers, np.zeros((slopes.shape[1], n_items), np.float32))
    for low in range(0, len(history.indptr) - 1, USERS_A_TILE):
        tile = history._replace(indptr=history.indptr[low : low + USERS_A_TILE + 1])
        room = (np.diff(tile.indptr) * (kinds * n_links + 1)).clip(max=n_items).sum()
        out = Csr(0 * tile.indptr, np.empty(room, np.int32), np.zeros(room, np.float32))
        _sparse_terms(tile, links, own, slopes, scratch, out)
        yield out


def term_rows(
    history: Histories, links: Links, own: Array, slopes: Array
) -> Iterator[sp.csr_array]:
    for indptr, items, values in sparse_terms(history, links, own, slopes):
        yield sp.csr_array((values, items, indptr), (len(indptr) - 1, len(links.items)))


@kernel(fastmath=False)
def _sums(
    start: int, stop: int, history: Histories, links: Links, at: Pairs, sums: Array, out: Array
) -> None:
    for user in range(start, stop):
        for plane in range(out.shape[1] * out.shape[2]):
            kind, way = plane // out.shape[2], plane % out.shape[2]
            # Only these sums are read, so only they need clearing.
            for pair in range(at.indptr[user], at.indptr[user + 1]):
                sums[at.items[pair]] = 0
            for entry in range(history.indptr[user], history.indptr[user + 1]):
                own, share = history.items[entry], history.weights[entry, way]
                items, strengths = links.items[own, kind], links.weights[own, kind]
                for link in range(len(items)):
                    sums[np.uint32(items[link])] += share * strengths[link]
            for pair in range(at.indptr[user], at.indptr[user + 1]):
                out[pair, kind, way] = sums[at.items[pair]]


def sums(history: Histories, links: Links, at: Pairs, workers: Workers = _ALONE) -> Array:
    """The `x` of `sparse_terms` at some items of each user: `[pairs, kinds, ways]`."""
    x = np.empty((len(at.items), links.items.shape[1], history.weights.shape[1]), np.float32)

    def fill(start: int, stop: int) -> None:
        _sums(start, stop, history, links, at, np.zeros(len(links.items), np.float32), x)

    workers.evenly(fill, len(at.indptr) - 1, len(links.items))
    return x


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
