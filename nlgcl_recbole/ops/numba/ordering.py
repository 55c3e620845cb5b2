"""An order of a large graph's nodes in which the rows that each one reads are mostly in cache.

Only the order of the work changes, so every result keeps its bits.
"""

from collections.abc import Callable

import numpy as np

from nlgcl_recbole.ops.numba.sparse import Array

# A smaller graph's tables stay in a CPU's last cache in any order.
FEWEST_NODES = 1 << 17
# A row of this width is one cache line.
_WIDTH, _HOPS, _GROUPS, _ROWS_A_BLOCK = 16, 4, 1024, 512


def by_community(n_users: int, n_nodes: int, multiply: Callable[[Array], Array]) -> Array:
    """The users, and then the items. Noise that `multiply` has spread is alike in a community."""
    x = np.random.default_rng(0).standard_normal((n_nodes, _WIDTH), np.float32)
    for _ in range(_HOPS):
        x = multiply(x)
    users, items = map(by_direction, np.split(x, [n_users]))
    return np.append(users, n_users + items)


def by_direction(vectors: Array) -> Array:
    """An order in which vectors that point alike come together."""
    directions = _unit(vectors)
    # What they all share says nothing of a community.
    directions -= directions.mean(0)
    centres = _unit(directions[np.random.default_rng(0).integers(len(vectors), size=_GROUPS)])
    # Centres of one community come next to each other.
    centres = centres[np.lexsort(np.sign(centres).T)]
    blocks = np.split(directions, range(_ROWS_A_BLOCK, len(vectors), _ROWS_A_BLOCK))
    groups = np.concatenate([(block @ centres.T).argmax(1) for block in blocks])
    return np.argsort(groups.astype(np.int16), kind="stable")


def _unit(rows: Array) -> Array:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-30)
