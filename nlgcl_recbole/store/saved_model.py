"""Everything that recommending needs, and the arrays that store it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from nlgcl_recbole.data.id_map import IdMap, pairs_by_id
from nlgcl_recbole.data.interactions import Interactions
from nlgcl_recbole.data.pairs import json_array, pair_arrays
from nlgcl_recbole.data.split import PARTS
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.ops.numba.links import Links
from nlgcl_recbole.scoring.blend import BlendScorer, Weights
from nlgcl_recbole.scoring.past import Past
from nlgcl_recbole.scoring.scorer import TrainingPairs, VectorScorer

_TABLES = ("user_vectors", "item_vectors", "fold_in")
_SIGNALS = ("entries", "trends", "repeaters")
_SIDES, _VALUES = ("users", "items"), ("times", "weights")


class RuledOut(NamedTuple):
    """Pairs that a rating, a label or a filter dropped. Their users still know those items."""

    pairs: sp.csr_array
    # Users whom the run lacks since all their rows were dropped; and those rows, from row 1.
    outsiders: Sequence[str]
    outsiders_pairs: sp.csr_array

    @classmethod
    def of(cls, tables: Sequence[pd.DataFrame], users: Sequence[str], items: Sequence[str]) -> Self:
        tables, own, n_rows = [t for t in tables if len(t)], IdMap(users), len(users) + 1
        named = (table["user"].cat.categories.tolist() for table in tables)
        others = list(dict.fromkeys(n for names in named for n in names if not own.row(n)))
        maps = IdMap([*users, *others]) if others else own, IdMap(items)
        none = sp.csr_array((n_rows + len(others), len(items) + 1), dtype=bool)
        pairs = sum((pairs_by_id(table, *maps) for table in tables), none)
        rows = np.flatnonzero(np.diff(pairs.indptr)[n_rows:])
        return cls(pairs[:n_rows], [others[row] for row in rows], pairs[np.r_[0, n_rows + rows]])

    def tables(self, users: Sequence[str], items: Sequence[str]) -> list[pd.DataFrame]:
        """What `of` takes."""
        sides = (self.pairs, users), (self.outsiders_pairs, self.outsiders)
        return [Interactions.of_pairs(ids, items, pairs).named() for pairs, ids in sides]


@dataclass(frozen=True, eq=False)
class SavedModel:
    """`users[code − 1]` is the id of a code."""

    users: Sequence[str]
    items: Sequence[str]
    # `None` for a model whose scores need its own code.
    scorer: VectorScorer | None
    # `train` is what the model was trained on: after a refit, that is every pair.
    pairs: Mapping[str, sp.csr_array]
    ruled_out: RuledOut
    # The model's own state dict.
    weights: Mapping[str, np.ndarray]
    config: Mapping[str, Any]
    # What the blend and the references go by.
    past: Past
    # What an update adds to, where `pairs` do not give it. Ids outside the k-core follow ours.
    events: Interactions | None = None

    def all_events(self) -> Interactions:
        if self.events is not None:
            return self.events
        return Interactions.of_pairs(self.users, self.items, sum(self.pairs.values()))

    @property
    def repeats(self) -> bool:
        return self.config.get("repeats", False)

    def served_scorer(self) -> VectorScorer:
        if not self.scorer:
            raise UserError(
                f"{self.config['model']} has no user and item vectors, so this run cannot "
                "recommend, export or be evaluated again. Its metrics are in result.json."
            )
        return self.scorer.knowing(self.pairs["valid"] + self.pairs["test"])

    def to_arrays(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """A model with no vectors has tables of width 0."""
        n_users, n_items = self.pairs["train"].shape
        arrays = {
            name: getattr(self.scorer, name, np.zeros((rows, 0), np.float32))
            for name, rows in zip(_TABLES, (n_users, n_items, n_items), strict=True)
        }
        arrays |= {f"weights/{name}": array for name, array in self.weights.items()}
        arrays |= pair_arrays({**self.pairs, "filtered": self.ruled_out.pairs})
        arrays |= {f"past/{name}": getattr(self.past, name) for name in _SIGNALS}
        if self.past.weights is not None:
            arrays["past/weights"] = self.past.weights
        if self.past.pairs.nnz != self.pairs["train"].nnz:
            arrays |= pair_arrays({"past": self.past.pairs})
        if isinstance(blend := self.scorer, BlendScorer):
            arrays |= {"links/items": blend.links.items, "links/weights": blend.links.weights}
            arrays["blend"] = blend.weights.flat
        if self.events is not None:
            columns = self.events.columns
            arrays |= {f"events/{name}": columns[name].astype(np.int32) for name in _SIDES}
            arrays |= {f"events/{name}": columns[name] for name in _VALUES if name in columns}
            ids = self.events.user_ids[n_users - 1 :], self.events.item_ids[n_items - 1 :]
            arrays["events/ids"] = json_array(ids)
        if outsiders := self.ruled_out.outsiders:
            arrays |= pair_arrays({"outsiders": self.ruled_out.outsiders_pairs})
            arrays["outsiders/ids"] = json_array(outsiders)
        return arrays, {"users": self.users, "items": self.items, "config": self.config}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], metadata: dict[str, Any]) -> Self:
        """Every shape and index is checked, because the kernels check none."""

        def matrix(part: str, n_rows: int) -> sp.csr_array:
            indices, indptr = arrays[f"{part}/indices"], arrays[f"{part}/indptr"]
            pairs = sp.csr_array((np.ones(len(indices), bool), indices, indptr), (n_rows, n_items))
            pairs.check_format()
            pairs.sort_indices()
            return pairs

        n_users, n_items = len(metadata["users"]) + 1, len(metadata["items"]) + 1
        width = arrays["user_vectors"].shape[-1]
        for name, rows in zip(_TABLES, (n_users, n_items, n_items), strict=True):
            if arrays[name].shape != (rows, width) or arrays[name].dtype != np.float32:
                raise ValueError(f"{name} does not fit the ids")
        pairs, filtered = {p: matrix(p, n_users) for p in PARTS}, matrix("filtered", n_users)
        ids = json.loads(arrays["outsiders/ids"].tobytes()) if "outsiders/ids" in arrays else []
        ruled_out = RuledOut(
            filtered, ids, matrix("outsiders", len(ids) + 1) if ids else filtered[:1]
        )
        past = Past.of_pairs(matrix("past", n_users) if "past/indptr" in arrays else pairs["train"])
        if "past/entries" in arrays:
            entries, trends, repeaters = (arrays[f"past/{name}"] for name in _SIGNALS)
            past = Past(past.pairs, entries, trends, repeaters, arrays.get("past/weights"))
        if (len(past.entries), len(past.trends)) != (past.pairs.nnz, n_items):
            raise ValueError("the signals do not fit the pairs")
        scorer = _scorer(arrays, pairs["train"], past) if width else None
        weights = {
            k.removeprefix("weights/"): v for k, v in arrays.items() if k.startswith("weights/")
        }
        users, items, config = (metadata[key] for key in ("users", "items", "config"))
        events = _events(arrays, users, items) if "events/ids" in arrays else None
        return cls(users, items, scorer, pairs, ruled_out, weights, config, past, events)


def _events(arrays: dict[str, np.ndarray], users: list[str], items: list[str]) -> Interactions:
    more_users, more_items = json.loads(arrays["events/ids"].tobytes())
    codes = [arrays[f"events/{name}"].astype(np.int64) for name in _SIDES]
    times, weights = (arrays.get(f"events/{name}") for name in _VALUES)
    return Interactions(users + more_users, items + more_items, codes[0], codes[1], times, weights)


def _scorer(arrays: dict[str, np.ndarray], train: sp.csr_array, past: Past) -> VectorScorer:
    tables: dict[str, Any] = {name: arrays[name] for name in _TABLES}
    if "blend" not in arrays:
        return VectorScorer(TrainingPairs(train, past.trend), **tables)
    links, n_items = Links(arrays["links/items"], arrays["links/weights"]), train.shape[1]
    is_within = 0 <= links.items.min() <= links.items.max() < n_items == len(links.items)
    if not is_within or links.items.shape != links.weights.shape or links.items.ndim != 3:
        raise ValueError("the links do not fit the ids")
    weights = Weights.zeros(past, links.items.shape[1]).shaped(arrays["blend"])
    trained = TrainingPairs(past.pairs, past.trend)
    return BlendScorer(trained, **tables, past=past, links=links, weights=weights)
