"""SimGCL's noise, drawn and added in one pass."""

import math

import numpy as np

from nlgcl_recbole.ops.numba.compiling import helper, kernel
from nlgcl_recbole.ops.numba.sparse import Array


@helper()
def _scrambled(counter: int) -> np.uint32:
    """MurmurHash3's finaliser. A hash of the place needs no state, so threads cannot change it."""
    bits = np.uint32(counter)
    bits = np.uint32((bits ^ (bits >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    bits = np.uint32((bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return np.uint32(bits ^ (bits >> np.uint32(16)))


@kernel()
def perturb(
    start: int, stop: int, x: Array, length: float, key: int, own: int, draw: Array
) -> None:
    """`x[v] += length · sign(x[v]) ⊙ n / ‖n‖`, with `n` uniform in `(0, 1)ᵈ`.

    `draw` is scratch for a whole row, of which `x` holds the columns from `own` on.
    """
    width, number = len(draw), x.dtype.type
    for v in range(start, stop):
        first, squares = key + v * width, number(0)
        for k in range(width):
            draw[k] = number(np.int32(_scrambled(first + k) >> np.uint32(9))) + number(0.5)
            squares += draw[k] * draw[k]
        scale = number(length / math.sqrt(squares))
        drawn = draw[own:]
        for k in range(x.shape[1]):
            x[v, k] += (number(x[v, k] > 0) - number(x[v, k] < 0)) * scale * drawn[k]
