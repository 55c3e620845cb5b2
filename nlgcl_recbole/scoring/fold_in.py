"""A user's vector from their items alone."""

import numpy as np
import scipy.sparse as sp


def only_items(pairs: sp.csr_array, is_kept: np.ndarray) -> sp.csr_array:
    """The pairs whose item is kept."""
    kept = sp.csr_array(
        (is_kept[pairs.indices], pairs.indices, pairs.indptr), pairs.shape, copy=True
    )
    kept.eliminate_zeros()
    return kept


def folded(pairs: sp.csr_array, table: np.ndarray) -> np.ndarray:
    """`Σ_{i∈S} table[i] / √|S|` for the items `S` of each row; zero for an empty one."""
    counts = np.diff(pairs.indptr).clip(min=1).astype(table.dtype)
    return pairs.astype(table.dtype) @ table / np.sqrt(counts)[:, None]
