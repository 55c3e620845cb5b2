"""Three ways to link each item to its nearest items."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.sparse as sp

from nlgcl_recbole.data.pairs import binary_matrix
from nlgcl_recbole.group import current_group
from nlgcl_recbole.ops.numba import links, neighbours
from nlgcl_recbole.ops.numba.ordering import unit
from nlgcl_recbole.ops.numba.runtime import Workers
from nlgcl_recbole.ops.numba.topk import Ranker
from nlgcl_recbole.scoring.past import Past

N_LINKS = 100
# Exact searches are quadratic in the items, and an exact regression is cubic.
_EXACT_COSINE_ITEMS, _EXACT_RIDGE_ITEMS = 16_000, 4000
_ITEMS_A_CLUSTER = 500
# DAN's normalisation (Park et al., SIGIR 2025): `Rᵀ D_u^−0.5 R + λ I + ρ D_i`.
_USER_EXPONENT, _LAMBDA, _RHO = -0.5, 10, 0.1
# The linked items, and the links' weights, each `[items, N_LINKS]`.
Neighbours = tuple[np.ndarray, np.ndarray]


def _by_user(pairs: sp.csr_array, exponent: float) -> np.ndarray:
    return np.diff(pairs.indptr).clip(min=1).astype(np.float32) ** np.float32(exponent)


def linkable(past: Past) -> np.ndarray:
    """False for an item that only one giant took."""
    sizes = np.diff(past.pairs.indptr)
    of_giants = past.pairs.indices[(sizes >= neighbours.MOST_PAIRS).repeat(sizes)]
    return (past.popularity != 1) | (np.bincount(of_giants, minlength=len(past.trends)) == 0)


def by_cooccurrence(past: Past, threads: int) -> Neighbours:
    """`R̃ᵀR̃`. With times, a link leads to what the item's users took lately."""
    pairs, counts, freshness = past.pairs, past.popularity.clip(min=1), past.freshness
    weights = _by_user(pairs, -1).repeat(np.diff(pairs.indptr)) * freshness
    lately = 1 + np.bincount(pairs.indices, freshness, len(counts)) if past.is_timed else counts
    workers = Workers(threads, current_group())
    items, sums = neighbours.cooccurrence(pairs, weights, lately**-0.5, N_LINKS, workers)
    return items, sums / np.sqrt(counts, dtype=np.float32)[:, None]


def _clusters(directions: np.ndarray, threads: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Groups of items, each with the items among which to look for its members' nearest."""
    if len(directions) <= _EXACT_COSINE_ITEMS:
        yield (np.arange(len(directions)),) * 2
        return
    centres = directions[1::_ITEMS_A_CLUSTER].copy()
    nothing, first = sp.csr_array((1, len(centres)), dtype=bool), np.zeros(len(directions), int)
    ranker = Ranker(centres, np.ones(len(centres), bool), threads)
    nearest = ranker.top_k(directions, nothing, first, 1)[0][:, 0]
    sizes = np.bincount(nearest, minlength=len(centres))
    clusters = np.split(np.argsort(nearest, kind="stable"), sizes.cumsum()[:-1])
    means, most = unit(np.stack([directions[c].sum(0) for c in clusters])), _EXACT_COSINE_ITEMS // 2
    for cluster in np.flatnonzero(sizes):
        near = np.argsort(means @ -means[cluster], kind="stable")
        enough = near[: np.searchsorted(sizes[near].cumsum(), most) + 1]
        pool = np.concatenate([clusters[other][:most] for other in enough])
        # Item 0 fills a short list.
        yield clusters[cluster], np.union1d(0, pool)


def by_cosine(vectors: np.ndarray, power: int, threads: int) -> Neighbours:
    directions, has_vector = unit(vectors), np.count_nonzero(vectors, 1) > 0
    items, cosines = (np.zeros((len(vectors), N_LINKS), kind) for kind in (np.int32, np.float32))
    searched, group = np.union1d(0, np.flatnonzero(has_vector)), current_group()
    for cluster in _clusters(directions[searched], threads):
        members, pool = (searched[places] for places in cluster)
        members = members[members % group.size == group.rank]
        _, *places = np.intersect1d(members, pool, True, return_indices=True)
        itself = binary_matrix(places[0], places[1], (len(members), len(pool)))
        ranker = Ranker(directions[pool], has_vector[pool], threads)
        found = ranker.top_k(directions[members], itself, np.arange(len(members)), N_LINKS)
        items[members], cosines[members] = pool[found[0]], found[1]
    group.add_up(items, cosines)
    return items, cosines.clip(min=0) ** power


def inverse_gram(
    pairs: sp.csr_array, scale: np.ndarray, penalty: np.ndarray | float, workers: Workers
) -> np.ndarray:
    """The upper triangle of `(Rᵀ diag(scale) R + diag(penalty))⁻¹`, with zeros below it."""
    from scipy.linalg.lapack import spotrf, spotri

    gram = neighbours.gram(pairs, scale, workers)
    gram[np.diag_indices(len(gram))] += penalty
    # The transpose is the same matrix in LAPACK's order, so nothing is copied.
    factor, fault = spotrf(gram.T, lower=True, clean=False, overwrite_a=True)
    if fault:
        raise np.linalg.LinAlgError("The penalty is lost in float32's rounding.")
    return spotri(factor, lower=True, overwrite_c=True)[0].T


def by_ridge(past: Past, threads: int) -> Neighbours:
    """The weights, of either sign, of a regression of each item on the others (EASE)."""
    pairs, workers = past.pairs, Workers(threads)
    scale, penalty = _by_user(pairs, _USER_EXPONENT), _LAMBDA + _RHO * past.popularity
    if len(penalty) <= _EXACT_RIDGE_ITEMS:
        inverse = inverse_gram(pairs, scale, penalty, workers)
        return neighbours.ridge_weights(inverse, N_LINKS, workers)
    workers = Workers(threads, current_group())
    weights, roots = scale.repeat(np.diff(pairs.indptr)), np.sqrt(past.popularity, dtype=np.float32)
    items, gram = neighbours.cooccurrence(
        pairs, weights, 1 / roots.clip(min=1), 2 * N_LINKS, workers
    )
    gram *= roots[items]
    diagonal = (penalty + np.bincount(pairs.indices, weights, len(penalty))).astype(np.float32)
    return items[:, :N_LINKS], neighbours.local_ridge(items, gram, diagonal, N_LINKS, workers)


def stacked(kinds: Sequence[Neighbours], popularity: np.ndarray) -> links.Links:
    """Each kind is scaled so that a typical item's strongest link is 1."""
    usual = [popularity @ abs(weights).max(1) / popularity.sum() or 1 for _, weights in kinds]
    items = np.stack([items for items, _ in kinds], 1, dtype=np.int32)
    weights = np.stack([weights for _, weights in kinds], 1, dtype=np.float32)
    weights /= np.array(usual)[:, None]
    return links.Links(items, weights)
