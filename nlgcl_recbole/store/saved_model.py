"""Everything that recommending needs, as plain arrays."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from nlgcl_recbole.errors import UserError

PARTS = ("train", "valid", "test")
_TABLES = ("user_vectors", "item_vectors", "fold_in")


class Outsiders(NamedTuple):
    """Users whom the run lacks since all their rows were ruled out; and those rows, from row 1."""

    users: list[str]
    pairs: sp.csr_array


@dataclass
class SavedModel:
    """Row 0 of each table is padding; `users[r − 1]` is the id of row `r`.

    A user who has the `n` items `S` gets the vector `Σ_{i∈S} fold_in[i] / √n`.
    """

    users: list[str]
    items: list[str]
    user_vectors: np.ndarray
    item_vectors: np.ndarray
    fold_in: np.ndarray
    # `train` is what the model was trained on: after a refit, that is every pair.
    pairs: dict[str, sp.csr_array]
    # Pairs that a rating, a label or a filter ruled out. The user knows these items all the same.
    filtered: sp.csr_array
    # The model's own state dict.
    weights: dict[str, np.ndarray]
    config: dict[str, Any]
    outsiders: Outsiders | None = None

    def require_vectors(self) -> None:
        """A model that scores in another way is saved with tables of width 0."""
        if not self.user_vectors.shape[1]:
            raise UserError(
                f"{self.config['model']} has no user and item vectors, so this run cannot "
                "recommend, export or be evaluated again. Its metrics are in result.json."
            )

    def to_arrays(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        arrays = {name: getattr(self, name) for name in _TABLES}
        arrays |= {f"weights/{name}": array for name, array in self.weights.items()}
        if self.outsiders:
            arrays |= pair_arrays({"outsiders": self.outsiders.pairs})
            arrays["outsiders/ids"] = np.frombuffer(json.dumps(self.outsiders.users).encode(), "u1")
        facts = {"users": self.users, "items": self.items, "config": self.config}
        return arrays | pair_arrays(self.pairs | {"filtered": self.filtered}), facts

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], facts: dict[str, Any]) -> Self:
        """Every shape and index is checked, because the kernels check none."""
        n_users, n_items = len(facts["users"]) + 1, len(facts["items"]) + 1
        width = arrays["user_vectors"].shape[-1]
        for name, rows in zip(_TABLES, (n_users, n_items, n_items), strict=True):
            if arrays[name].shape != (rows, width) or arrays[name].dtype != np.float32:
                raise ValueError(f"{name} does not fit the ids")
        pairs = {part: _pairs(arrays, part, (n_users, n_items)) for part in PARTS}
        weights = {k.removeprefix("weights/"): v for k, v in arrays.items() if "weights/" in k}
        tables: dict[str, Any] = {name: arrays[name] for name in _TABLES}
        tables["filtered"] = _pairs(arrays, "filtered", (n_users, n_items))
        if "outsiders/ids" in arrays:
            ids = json.loads(arrays["outsiders/ids"].tobytes())
            theirs = _pairs(arrays, "outsiders", (len(ids) + 1, n_items))
            tables["outsiders"] = Outsiders(ids, theirs)
        return cls(**facts, **tables, pairs=pairs, weights=weights)


def _pairs(arrays: dict[str, np.ndarray], part: str, shape: tuple[int, int]) -> sp.csr_array:
    indices, indptr = arrays[f"{part}/indices"], arrays[f"{part}/indptr"]
    pairs = sp.csr_array((np.ones(len(indices), bool), indices, indptr), shape)
    pairs.check_format()
    pairs.sort_indices()
    return pairs


def pair_arrays(pairs: dict[str, sp.csr_array]) -> dict[str, np.ndarray]:
    return {f"{p}/{name}": getattr(pairs[p], name) for p in pairs for name in ("indptr", "indices")}
