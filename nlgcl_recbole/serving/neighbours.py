"""The nearest items of an item, or the nearest users of a user, by cosine."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.sparse as sp

from nlgcl_recbole.data.id_map import IdMap
from nlgcl_recbole.ops.numba.topk import Ranker
from nlgcl_recbole.scoring.links import unit
from nlgcl_recbole.serving.known import known_rows
from nlgcl_recbole.serving.lists import Lists, blocks


class Neighbours:
    """One with no training pair has no meaningful vector. It has no neighbours, and is none."""

    def __init__(self, role: str, ids: IdMap, vectors: np.ndarray, is_learnt: np.ndarray) -> None:
        # The blend also serves users and items that came after the model's training pairs.
        self.role, self.ids, self.has_vector = role, ids, is_learnt & vectors.any(1)
        self.ranker = Ranker(unit(vectors), self.has_vector)
        self.itself = sp.eye_array(len(vectors), dtype=bool, format="csr")

    def nearest(
        self, names: Sequence[str] | None, k: int, allowed: np.ndarray | None, threads: int | None
    ) -> Iterator[Lists]:
        names = self.ids.ids if names is None else names
        rows, k = known_rows(self.ids, names, self.role), min(k, len(self.ids.ids))
        ranker, allowed = self.ranker, None if allowed is None else allowed & self.has_vector
        for block in blocks(len(rows), k):
            own = rows[block]
            found, scores = ranker.top_k(ranker.items[own], self.itself, own, k, allowed, threads)
            found[~self.has_vector[own]] = 0
            yield Lists(names[block], found, scores)
