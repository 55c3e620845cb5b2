"""Three ways to link each item to its nearest items."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from nlgcl_recbole.ops.numba import links
from nlgcl_recbole.ops.numba.runtime import Workers
from nlgcl_recbole.ops.numba.topk import Ranker

N_LINKS = 100
# The solve is cubic, so only the most popular items have ridge links.
_RIDGE_ITEMS = 3000
# DAN's normalisation (Park et al., SIGIR 2025): `Rᵀ D_u^−0.3 R + λ I + ρ D_i`.
_USER_EXPONENT, _LAMBDA, _RHO = -0.3, 50, 0.5
# The linked items, and the links' weights, each `[items, N_LINKS]`.
Neighbours = tuple[np.ndarray, np.ndarray]


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12)


def by_cooccurrence(pairs: sp.csr_array, threads: int) -> Neighbours:
    return links.cooccurrence(pairs, N_LINKS, Workers(threads))


def by_cosine(vectors: np.ndarray, threads: int) -> Neighbours:
    directions, itself = unit(vectors), sp.eye_array(len(vectors), dtype=bool, format="csr")
    ranker = Ranker(directions, np.count_nonzero(vectors, 1) > 0, threads)
    items, cosines = ranker.top_k(directions, itself, np.arange(len(vectors)), N_LINKS)
    return items, cosines.clip(min=0) ** 3


def by_ridge(pairs: sp.csr_array, threads: int) -> Neighbours:
    """The largest weights, of either sign, of a regression of each item on the others (EASE)."""
    from scipy.linalg.lapack import spotrf, spotri

    popularity = np.bincount(pairs.indices, minlength=pairs.shape[1])
    top = np.sort(np.argsort(-popularity, kind="stable")[: min(_RIDGE_ITEMS, pairs.shape[1] - 1)])
    scale = np.diff(pairs.indptr).clip(min=1).astype(np.float32) ** np.float32(_USER_EXPONENT)
    gram = links.gram(pairs[:, top], scale, Workers(threads))
    gram[np.diag_indices(len(top))] += _LAMBDA + _RHO * popularity[top]
    # The transpose is the same matrix in LAPACK's order, so nothing is copied.
    factor, _ = spotrf(gram.T, lower=True, clean=False, overwrite_a=True)
    inverse = spotri(factor, lower=True, overwrite_c=True)[0].T
    found, weights = links.ridge_weights(inverse, N_LINKS, Workers(threads))
    items, whole = (np.zeros((len(popularity), N_LINKS), kind) for kind in (np.int32, np.float32))
    items[top], whole[top] = np.where(weights, top[found], 0), weights
    return items, whole


def stacked(kinds: Sequence[Neighbours], popularity: np.ndarray) -> links.Links:
    """Each kind is scaled so that a typical item's strongest link is 1."""
    usual = [popularity @ abs(weights).max(1) / popularity.sum() or 1 for _, weights in kinds]
    weights = [weights / size for (_, weights), size in zip(kinds, usual, strict=True)]
    items = np.stack([items for items, _ in kinds], 1, dtype=np.int32)
    return links.Links(items, np.stack(weights, 1, dtype=np.float32))
