"""InfoNCE in tiles: a block of logits is made, turned into a softmax and spent while in cache."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from nlgcl_recbole.ops.numba.compiling import helper, kernel
from nlgcl_recbole.ops.numba.gather import add_rows
from nlgcl_recbole.ops.numba.panel import COLUMNS, ROWS, multiply, multiply_transposed
from nlgcl_recbole.ops.numba.runtime import aligned
from nlgcl_recbole.ops.numba.sparse import AHEAD, Array, Csr
from nlgcl_recbole.ops.numba.vectors import cpu_has, dot_rows, prefetch_row

NORM_FLOOR = 1e-12
# The most logits in a tile, and the most anchors. Narrow vectors read a tile in strips, and the
# lines of a long strip push each other out of the first cache.
_TILE_SIZE, MOST_ANCHORS = 1 << 23, 192 if cpu_has("avx512f") else 64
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
        x = x if x > f(-80) else f(-80)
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
def begin(start: int, stop: int, x: Array, squares: Array, grad: Array) -> None:
    for r in range(start, stop):
        squares[r] = dot_rows(x, r, x, r)
        for k in range(x.shape[1]):
            grad[r, k] = 0


class _Scratch(NamedTuple):
    """A thread's memory: for a job's candidates, and then for a tile of its anchors."""

    # `[panels, COLUMNS, width]`, and each panel transposed.
    candidates: Array
    across: Array
    counts: Array
    anchors: Array
    anchor_grads: Array
    shifts: Array
    # Of each anchor's terms, by their column in a panel.
    sums: Array
    # `[panels, tile, COLUMNS]`.
    logits: Array


@helper()
def _unit_rows(x: Array, inverse: Array, rows: Array, scale: float, out: Array) -> None:
    """The last row is repeated to fill `out`."""
    shares, _, width = x.shape
    for r in range(len(out)):
        if r + AHEAD < len(rows):
            prefetch_row(x[0], rows[r + AHEAD])
        row = rows[r if r < len(rows) else -1]
        factor = x.dtype.type(inverse[row] * scale)
        for share in range(shares):
            part = out[r][share * width :]
            for k in range(width):
                part[k] = x[share, row, k] * factor
        for k in range(shares * width, out.shape[1]):
            out[r, k] = 0


@helper(fastmath=False)
def _exponentiate(logits: Array, shifts: Array, counts: Array, sums: Array) -> None:
    for r in range(len(logits)):
        shift = shifts[r]
        for c in range(logits.shape[1]):
            term = counts[c] * exp2(logits[r, c] - shift)
            logits[r, c] = term
            sums[r, c] += term


@helper()
def _softmax(n: int, bound: float, own: _Scratch, spare: Array | None) -> None:
    """The first `n` anchors' terms, and the candidates summed by them. A `bound` of 0 is none."""
    anchors, grads, shifts = own.anchors[:n], own.anchor_grads[:n], own.shifts
    for r in range(n):
        shifts[r] = bound if bound else -np.inf
        for c in range(COLUMNS):
            own.sums[r, c] = 0
    for p in range(0 if bound else len(own.logits)):
        logits = own.logits[p][:n]
        multiply(logits, anchors, own.across[p], p < 0, spare)
        for r in range(n):
            for c in range(COLUMNS):
                shifts[r] = logits[r, c] if logits[r, c] > shifts[r] else shifts[r]
    for p in range(len(own.logits)):
        logits = own.logits[p][:n]
        multiply(logits, anchors, own.across[p], p < 0, spare)
        _exponentiate(logits, shifts, own.counts[p], own.sums)
        multiply(grads, logits, own.candidates[p], p > 0, spare)


@kernel()
def _softmax_jobs(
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
    own: _Scratch,
    spare: Array | None,
) -> None:
    tile, to_base_two = len(own.anchors), 1 / (temperature * math.log(2))
    bound = to_base_two if cosine and temperature >= _COLDEST_FOR_A_FIXED_SHIFT else 0.0
    for job in range(start, stop):
        first, last, group = jobs[job, 0], jobs[job, 1], jobs[job, 2]
        for p in range(len(own.candidates)):
            ids = candidates[group][p * COLUMNS : (p + 1) * COLUMNS]
            _unit_rows(y, y_inverse, ids, 1.0, own.candidates[p])
            for c in range(COLUMNS):
                own.counts[p, c] = counts[group, p * COLUMNS + c] if c < len(ids) else 0
                for k in range(own.across.shape[1]):
                    own.across[p, k, c] = own.candidates[p, c, k]
        values[job] = 0
        for low in range(first, last, tile):
            ids = anchors[low : low + tile if low + tile < last else last]
            rows = own.anchors[: -(-len(ids) // ROWS) * ROWS]
            _unit_rows(x, x_inverse, ids, to_base_two, rows)
            _softmax(len(rows), bound, own, spare)
            for r in range(len(rows)):
                total, weight = x.dtype.type(0), weights[low + r] if r < len(ids) else 0
                for c in range(COLUMNS):
                    total += own.sums[r, c]
                values[job] += weight * (math.log(total) + own.shifts[r] * math.log(2))
                # Dividing the narrow factors by the sum saves a pass over the wide tile.
                scale = x.dtype.type(weight / (total * temperature))
                factor, row = x.dtype.type(scale / to_base_two), ids[r if weight else 0]
                for share in range(len(x)):
                    part = own.anchor_grads[r][share * x.shape[2] :]
                    for k in range(x.shape[2]):
                        x_grad[share, row, k] += scale * part[k]
                for k in range(rows.shape[1]):
                    rows[r, k] *= factor
            for p in range(len(own.logits)):
                out = candidate_grads[job][p * COLUMNS : (p + 1) * COLUMNS]
                multiply_transposed(out, own.logits[p][: len(rows)], rows, low > first, spare)


def softmax_jobs(in_bfloat16: bool, *arguments: Any) -> None:
    """Weighted log-partitions, and their gradients with respect to the unit rows.

    `x`, `y` and `x_grad` are `[shares, rows, columns]`, with a share from each process.
    A row of `jobs` is the first anchor, the last and their row of candidates. Anchors' gradients
    are added to `x_grad`; candidates repeat among jobs, so each job keeps its own. The shape of
    `candidate_grads` gives the padding: candidates that count 0 times, and columns of zeros.
    """
    (_, padded, width), kind = arguments[-1].shape, arguments[-1].dtype
    panels, tile = padded // COLUMNS, min(max(_TILE_SIZE // padded // ROWS, 1) * ROWS, MOST_ANCHORS)
    of_candidates = (panels, COLUMNS, width), (panels, width, COLUMNS), (panels, COLUMNS)
    of_anchors = (tile, width), (tile, width), (tile,), (tile, COLUMNS), (panels, tile, COLUMNS)
    own = _Scratch._make(aligned(shape, kind) for shape in (*of_candidates, *of_anchors))
    spare = aligned((2, max(tile, COLUMNS) * width // 2), np.uint32) if in_bfloat16 else None
    _softmax_jobs(*arguments, own, spare)


@helper()
def _through_length(r: int, own: Array, inverse: Array, along: float, grad: Array) -> None:
    factor = inverse[r]
    radial = along * factor * factor
    for k in range(own.shape[1]):
        grad[r, k] = (grad[r, k] - radial * own[r, k]) * factor


@kernel()
def through_lengths(
    start: int, stop: int, own: Array, inverse: Array, along: Array, grad: Array
) -> None:
    """Carry `grad` back through the scaling to unit length. `along` is `grad · own`, by row."""
    for r in range(start, stop):
        _through_length(r, own, inverse, along[r], grad)


@kernel()
def add_pulls(
    start: int,
    stop: int,
    positives: Csr,
    own: Array,
    own_inverse: Array,
    other: Array,
    other_inverse: Array,
    temperature: float,
    finishes: bool,
    grad: Array,
    along: Array,
    values: Array,
    w: Array,
) -> None:
    """Add the positives' pull to `grad`. If it `finishes`, do `through_lengths` in the same pass.

    `values[r]` becomes the positives' part of the loss at row `r`. `w` is scratch, for each pair.
    """
    indptr, indices, weights = positives
    for e in range(indptr[start], indptr[stop]):
        w[e] = -weights[e] * other_inverse[indices[e]] / temperature
    for r in range(start, stop):
        before = dot_rows(grad, r, own, r)
        add_rows(grad, r, other, indices, w, indptr[r], indptr[r + 1])
        along[r] = after = dot_rows(grad, r, own, r)
        values[r] = (after - before) * own_inverse[r]
        if finishes:
            _through_length(r, own, own_inverse, after, grad)
