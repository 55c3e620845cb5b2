"""An order of many users in which those who read the same links come together."""

import numpy as np

from nlgcl_recbole.ops.numba.sparse import Array

# The links that fewer users read stay in a CPU's last cache in any order.
FEWEST_USERS = 1 << 17
_GROUPS, _ROWS_A_BLOCK = 1024, 512


def unit(rows: Array) -> Array:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12)


def by_direction(vectors: Array) -> Array:
    """An order in which vectors that point alike come together."""
    directions = unit(vectors)
    # What they all share says nothing of a community.
    directions -= directions.mean(0)
    centres = unit(directions[np.random.default_rng(0).integers(len(vectors), size=_GROUPS)])
    # Centres of one community come next to each other.
    centres = centres[np.lexsort(np.sign(centres).T)]
    blocks = np.split(directions, range(_ROWS_A_BLOCK, len(vectors), _ROWS_A_BLOCK))
    groups = np.concatenate([(block @ centres.T).argmax(1) for block in blocks])
    return np.argsort(groups.astype(np.int16), kind="stable")
