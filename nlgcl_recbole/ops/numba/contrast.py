"""InfoNCE in tiles: a block of logits is made, turned into a softmax and spent while in cache."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from nlgcl_recbole.ops.numba.compiling import inlined, kernel
from nlgcl_recbole.ops.numba.gather import add_rows
from nlgcl_recbole.ops.numba.panel import COLUMNS, ROWS, aligned, panel_product
from nlgcl_recbole.ops.numba.sparse import Array, Csr
from nlgcl_recbole.ops.numba.vectors import dot_rows

NORM_FLOOR = 1e-12
# The most logits in a tile, and the most anchors.
_TILE_SIZE, MOST_ANCHORS = 1 << 23, 192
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
    # at Chebyshev points of [−½, ½], within 3e-7. The floor keeps slow denormals out.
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
def begin(start: int, stop: int, x: Array, cosine: bool, inverse_norm: Array, grad: Array) -> None:
    for r in range(start, stop):
        inverse_norm[r] = 1 / max(math.sqrt(dot_rows(x, r, x, r)), NORM_FLOOR) if cosine else 1
        for k in range(x.shape[1]):
            grad[r, k] = 0


@inlined
def _unit_rows(x: Array, inverse: Array, rows: Array, scale: float, out: Array) -> None:
    """The last row is repeated to fill `out`."""
    for r in range(len(out)):
        row = rows[min(r, len(rows) - 1)]
        factor = x.dtype.type(inverse[row] * scale)
        for k in range(x.shape[1]):
            out[r, k] = x[row, k] * factor


@kernel(fastmath=False)
def _exponentiate(logits: Array, shifts: Array, counts: Array, sums: Array) -> None:
    for r in range(len(logits)):
        shift = shifts[r]
        for c in range(logits.shape[1]):
            term = counts[c] * exp2(logits[r, c] - shift)
            logits[r, c] = term
            sums[r, c] += term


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
    cosine: bool,
    values: Array,
    x_grad: Array,
    candidate_grads: Array,
) -> None:
    """Weighted log-partitions, and their gradients with respect to the unit rows.

    A row of `jobs` is the first anchor, the last and their row of candidates. Anchors' gradients
    are added to `x_grad`; candidates repeat among jobs, so each job keeps its own. The shape of
    `candidate_grads` gives the padding: candidates that count 0 times, and columns of zeros.
    """
    _, padded, width = candidate_grads.shape
    panels = padded // COLUMNS
    tile = min(max(_TILE_SIZE // padded // ROWS, 1) * ROWS, MOST_ANCHORS)
    flat_c = aligned(padded * width, x).reshape(padded, width)
    unit_c = flat_c.reshape(panels, COLUMNS, width)
    across = aligned(padded * width, x).reshape(panels, width, COLUMNS)
    times = np.zeros(padded, x.dtype)
    space = aligned(tile * (padded + COLUMNS + 2 * width), x)
    to_base_two = 1 / (temperature * math.log(2))
    for job in range(start, stop):
        first, last, group = jobs[job, 0], jobs[job, 1], jobs[job, 2]
        _unit_rows(y, y_inverse, candidates[group], 1.0, flat_c)
        for p in range(panels):
            for k in range(width):
                for c in range(COLUMNS):
                    across[p, k, c] = unit_c[p, c, k]
        for c in range(counts.shape[1]):
            times[c] = counts[group, c]
        c_grad, value = candidate_grads[job].reshape(unit_c.shape), 0.0
        for low in range(first, last, tile):
            real = min(tile, last - low)
            n = -(-real // ROWS) * ROWS
            narrow = n * (2 * width + COLUMNS)
            space[:narrow] = 0
            unit_a = space[: n * width].reshape(n, width)
            a_grad = space[n * width : 2 * n * width].reshape(n, width)
            sums = space[2 * n * width : narrow].reshape(n, COLUMNS)
            logits = space[narrow : narrow + n * padded].reshape(panels, n, COLUMNS)
            _unit_rows(x, x_inverse, anchors[low : low + real], to_base_two, unit_a)

            shifts = np.full(n, to_base_two, x.dtype)
            if temperature < _COLDEST_FOR_A_FIXED_SHIFT or not cosine:
                shifts[:] = -np.inf
                for p in range(panels):
                    panel_product(logits[p], unit_a, across[p], False)
                    for r in range(n):
                        for c in range(COLUMNS):
                            shifts[r] = max(shifts[r], logits[p, r, c])
            for p in range(panels):
                panel_product(logits[p], unit_a, across[p], False)
                _exponentiate(logits[p], shifts, times[p * COLUMNS :], sums)
                panel_product(a_grad, logits[p], unit_c[p], True)

            unit_a[real:] = 0
            for r in range(real):
                total, row = x.dtype.type(0), anchors[low + r]
                for c in range(COLUMNS):
                    total += sums[r, c]
                value += weights[low + r] * (math.log(total) + shifts[r] * math.log(2))
                # Dividing the narrow factors by the sum saves a pass over the wide tile.
                scale = x.dtype.type(weights[low + r] / (total * temperature))
                factor = x.dtype.type(scale / to_base_two)
                for k in range(x.shape[1]):
                    x_grad[row, k] += scale * a_grad[r, k]
                    unit_a[r, k] *= factor
            for p in range(panels):
                panel_product(c_grad[p], logits[p].T, unit_a, low > first)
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
    cosine: bool,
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
        along = after * inverse * inverse if cosine else own.dtype.type(0)
        for k in range(own.shape[1]):
            grad[r, k] = (grad[r, k] - along * own[r, k]) * inverse
