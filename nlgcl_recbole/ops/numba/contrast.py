"""InfoNCE in tiles: a block of logits is made, turned into a softmax and spent while in cache."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from nlgcl_recbole.ops.numba.gather import add_rows
from nlgcl_recbole.ops.numba.runtime import inlined, kernel
from nlgcl_recbole.ops.numba.sparse import Array, Csr, dot_rows

NORM_FLOOR = 1e-12
# Logits in a tile. More anchors a tile repay BLAS for packing the candidates.
_TILE_SIZE, _FEWEST_ANCHORS, MOST_ANCHORS = 1 << 23, 64, 256
# Base-2 logits lie within ±1 / (τ ln 2). Down to this τ, the bound can stand in for each row's
# maximum, and nothing falls below the floor of `exp2`.
_COLDEST_FOR_A_FIXED_SHIFT = 0.04


def exp2(x: float) -> float:
    """`2ˣ` for `x ≤ 0`."""
    raise NotImplementedError("compiled code only")


@overload(exp2, jit_options={"fastmath": {"contract", "nnan", "nsz"}})
def _exp2(x: Any) -> Any:
    f = np.float32

    def exact(x: Any) -> Any:
        return 2.0**x

    # libm's is a call, which stops the loop being vectorised. The polynomial interpolates 2ᵗ
    # at Chebyshev points of [−½, ½], within 3e-7. The floor keeps denormals out of BLAS.
    def polynomial(x: Any) -> Any:
        x = max(x, f(-80))
        shifted = f(x + f(12582912 + 127))
        t = x - (shifted - f(12582912 + 127))
        power = np.int32(shifted.view(np.int32) << 23).view(np.float32)
        high = f(C3) + t * (f(C4) + t * f(C5))
        return power * (f(C0) + t * (f(C1) + t * (f(C2) + t * high)))

    return polynomial if x == types.float32 else exact


C0, C1, C2, C3, C4, C5 = np.polynomial.Polynomial.fit(
    _points := np.polynomial.chebyshev.chebpts1(6) / 2, 2**_points, 5, domain=[-1, 1]
).coef


@kernel()
def begin(start: int, stop: int, x: Array, inverse_norm: Array, grad: Array) -> None:
    for r in range(start, stop):
        inverse_norm[r] = 1 / max(math.sqrt(dot_rows(x, r, x, r)), NORM_FLOOR)
        for k in range(x.shape[1]):
            grad[r, k] = 0


@inlined
def _unit_rows(x: Array, inverse: Array, rows: Array, scale: float, out: Array) -> None:
    for r in range(len(rows)):
        row, factor = rows[r], x.dtype.type(inverse[rows[r]] * scale)
        for k in range(x.shape[1]):
            out[r, k] = x[row, k] * factor


@kernel(fastmath=True)
def _largest(logits: Array, r: int) -> float:
    largest = logits[r, 0]
    for c in range(logits.shape[1]):
        largest = logits[r, c] if logits[r, c] > largest else largest
    return largest


@kernel(fastmath=False)
def _exponentiate(logits: Array, r: int, shift: float, counts: Array) -> None:
    for c in range(logits.shape[1]):
        logits[r, c] = counts[c] * exp2(logits[r, c] - shift)


@kernel()
def softmax_jobs(
    start: int,
    stop: int,
    x: Array,
    x_inverse: Array,
    y: Array,
    y_inverse: Array,
    anchors: Array,
    weights: Array,
    candidates: Array,
    counts: Array,
    jobs: Array,
    temperature: float,
    values: Array,
    x_grad: Array,
    candidate_grads: Array,
) -> None:
    """Weighted log-partitions, and their gradients with respect to the unit rows.

    A row of `jobs` is the first anchor, the last and their row of candidates. Anchors' gradients
    are added to `x_grad`; candidates repeat among jobs, so each job keeps its own.
    """
    width, n_candidates = x.shape[1], candidates.shape[1]
    tile = min(max(_TILE_SIZE // n_candidates, _FEWEST_ANCHORS), MOST_ANCHORS)
    unit_c, tile_c_grad = np.empty_like(candidate_grads[0]), np.empty_like(candidate_grads[0])
    all_unit_a, all_a_grad = np.empty((tile, width), x.dtype), np.empty((tile, width), x.dtype)
    all_logits, scales = np.empty((tile, n_candidates), x.dtype), np.empty(tile, x.dtype)
    to_base_two = 1 / (temperature * math.log(2))
    bound = x.dtype.type(to_base_two)
    for job in range(start, stop):
        first, last, group = jobs[job, 0], jobs[job, 1], jobs[job, 2]
        _unit_rows(y, y_inverse, candidates[group], 1.0, unit_c)
        c_grad, value = candidate_grads[job], 0.0
        c_grad[:] = 0
        for low in range(first, last, tile):
            n = min(tile, last - low)
            unit_a, a_grad, logits = all_unit_a[:n], all_a_grad[:n], all_logits[:n]
            _unit_rows(x, x_inverse, anchors[low : low + n], to_base_two, unit_a)
            np.dot(unit_a, unit_c.T, logits)
            for r in range(n):
                shift = bound if temperature >= _COLDEST_FOR_A_FIXED_SHIFT else _largest(logits, r)
                _exponentiate(logits, r, shift, counts[group])
                total = x.dtype.type(0)
                for c in range(n_candidates):
                    total += logits[r, c]
                value += weights[low + r] * (math.log(total) + shift * math.log(2))
                # Dividing the narrow factors by the sum saves a pass over the wide tile.
                scales[r] = weights[low + r] / (total * temperature)
                factor = x.dtype.type(scales[r] / to_base_two)
                for k in range(width):
                    unit_a[r, k] *= factor
            np.dot(logits, unit_c, a_grad)
            np.dot(logits.T, unit_a, tile_c_grad)
            for c in range(n_candidates):
                for k in range(width):
                    c_grad[c, k] += tile_c_grad[c, k]
            for r in range(n):
                row, factor = anchors[low + r], scales[r]
                for k in range(width):
                    x_grad[row, k] += factor * a_grad[r, k]
        values[job] = value


@kernel()
def add_candidate_grads(candidates: Array, jobs: Array, grads: Array, y_grad: Array) -> None:
    for job in range(len(jobs)):
        for c in range(candidates.shape[1]):
            row = candidates[jobs[job, 2], c]
            for k in range(y_grad.shape[1]):
                y_grad[row, k] += grads[job, c, k]


@kernel()
def finish_gradient(
    start: int,
    stop: int,
    positives: Csr,
    own: Array,
    own_inverse: Array,
    other: Array,
    other_inverse: Array,
    temperature: float,
    grad: Array,
    values: Array,
) -> None:
    """Add the positives' pull to `grad`, and carry it back through the scaling to unit length.

    `values[r]` becomes the positives' part of the loss at row `r`.
    """
    indptr, indices, weights = positives
    first = indptr[start]
    ids = indices[first : indptr[stop]]
    w = np.empty(len(ids), own.dtype)
    for e in range(len(ids)):
        w[e] = -weights[first + e] * other_inverse[ids[e]] / temperature
    for r in range(start, stop):
        inverse = own_inverse[r]
        before = dot_rows(grad, r, own, r)
        add_rows(grad, r, other, ids, w, indptr[r] - first, indptr[r + 1] - first)
        after = dot_rows(grad, r, own, r)
        values[r] = (after - before) * inverse
        along = after * inverse * inverse
        for k in range(own.shape[1]):
            grad[r, k] = (grad[r, k] - along * own[r, k]) * inverse
