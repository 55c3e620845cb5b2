"""User-item pairs as sparse matrices."""

from typing import Any

import numpy as np
import scipy.sparse as sp


def pair_columns(dataset: Any) -> tuple[np.ndarray, np.ndarray]:
    """The user and item ids of a RecBole dataset."""
    table = dataset.inter_feat
    return np.asarray(table[dataset.uid_field]), np.asarray(table[dataset.iid_field])


def binary_matrix(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sp.csr_array:
    """Indices are sorted, and a repeated pair counts once."""
    ids = rows.astype(np.int32), columns.astype(np.int32)
    return sp.csr_array((np.ones(len(rows), bool), ids), shape)


def pair_matrix(dataset: Any) -> sp.csr_array:
    """Users × items, in RecBole's ids: row 0 and column 0 are padding."""
    return binary_matrix(*pair_columns(dataset), (dataset.user_num, dataset.item_num))
