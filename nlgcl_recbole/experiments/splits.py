"""The loaded data, and its split."""

import copy
import json
import pickle
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from nlgcl_recbole.console import console
from nlgcl_recbole.data import catalogue
from nlgcl_recbole.data.id_map import IdMap, pairs_by_id
from nlgcl_recbole.data.loading import TableDataset, table_settings
from nlgcl_recbole.data.pairs import pair_columns, pair_matrix
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.experiments.stored_split import Reading, stored_parts
from nlgcl_recbole.models import NLGCL
from nlgcl_recbole.ops.graph import Graph
from nlgcl_recbole.settings import rules
from nlgcl_recbole.settings.recbole_config import CheckedConfig, isolated
from nlgcl_recbole.store.files import checksum
from nlgcl_recbole.store.saved_model import PARTS, Outsiders, SavedModel, pair_arrays


def counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def _checksum(pairs: dict[str, sp.csr_array], ids: list[list[str]]) -> str:
    return checksum(pair_arrays(pairs) | {"ids": np.frombuffer(json.dumps(ids).encode(), np.uint8)})


class Split:
    """RecBole's three datasets, and the same pairs as matrices."""

    def __init__(self, parts: list[Any], ids: list[list[str]]) -> None:
        self.parts = dict(zip(PARTS, parts, strict=True))
        self.pairs = {name: pair_matrix(part) for name, part in self.parts.items()}
        self.sizes = {name: int(pairs.nnz) for name, pairs in self.pairs.items()}
        self.checksum = _checksum(self.pairs, ids)
        self.statistics = rules.statistics(*pair_columns(parts[0]))

    @cached_property
    def packed(self) -> bytes:
        """For our own workers."""
        return pickle.dumps(self)

    @cached_property
    def shared_train(self) -> Any:
        """The training set, with one graph for all the models that are built on it."""
        train = copy.copy(self.parts["train"])
        train.shared_graph = Graph(self.pairs["train"])
        return train


class Data:
    def __init__(self, config: CheckedConfig, source: catalogue.Source, named: str | None) -> None:
        """`named` is the `dataset` setting."""
        self.config, self.source, self.named = config, source, named
        with isolated(config):
            self.dataset = dataset = TableDataset(config, source)
        self.users, self.items = (
            dataset.field2id_token[field][1:].tolist()
            for field in (dataset.uid_field, dataset.iid_field)
        )
        self.counts = {"users": len(self.users), "items": len(self.items), "pairs": len(dataset)}
        console.print("\n".join(dataset.report.lines()))
        if config["show_progress"]:
            console.print(f"{source.name}: {counted(self.counts)}")
            if paper := catalogue.entry(named or "").get("paper_counts"):
                console.print(
                    f"in the paper: {counted(paper)} (with repeats, and perhaps padding ids)"
                )

    @classmethod
    def for_any_model(cls, values: Mapping[str, Any], source: catalogue.Source) -> Self:
        """Loading needs the config of some model, and no device."""
        config = CheckedConfig(NLGCL, source.name, {**values, "device": "cpu"})
        return cls(config, source, values["dataset"])

    def split(self) -> Split:
        dataset, config = copy.copy(self.dataset), self.config
        # The parts may travel to other processes, which need neither.
        del dataset.source, dataset.report
        with isolated(config, config["split_seed"]):
            split = Split(dataset.build(), self._ids_as_written())
        if self.source.stored:
            split = self._as_stored(*self.source.stored, dataset, split)
        if not split.sizes["test"] or (not split.sizes["valid"] and config["eval_step"]):
            raise UserError(
                "The data is too small to split, or the split leaves a part empty: "
                f"{counted(split.sizes)}. Some users need at least three distinct items. To train "
                "for a fixed number of epochs with no validation, set eval_step to 0."
            )
        return split

    def _as_stored(
        self, stored: SavedModel, begun: str, dataset: TableDataset, split: Split
    ) -> Split:
        """The run keeps its own spelling of the ids and, if need be, its own pairs."""
        ids = [stored.users, stored.items]
        if split.checksum == begun:
            self.users, self.items = self._ids_as_written()
            return split
        # A refitted model no longer holds the split.
        if _checksum(stored.pairs, ids) != begun:
            return split
        pairs = split.pairs["train"] + split.pairs["valid"] + split.pairs["test"]
        reading = Reading(self.users, self.items, pairs, self.dataset.report.filtered)
        if not reading.is_of_the_same_table(stored):
            return split
        console.print(
            "An earlier release began this run, and read the table in another way. The run goes "
            "on with the pairs that it began with; --overwrite starts again."
        )
        self.users, self.items = ids
        split = Split(stored_parts(stored, dataset), ids)
        self.counts = {"users": len(self.users), "items": len(self.items)}
        self.counts["pairs"] = sum(split.sizes.values())
        return split

    def _ids_as_written(self) -> list[list[str]]:
        """Stored checksums cover the input's own spelling, such as `12001.0`."""
        sides = zip((self.users, self.items), self.dataset.report.spellings.values(), strict=True)
        return [[spelt.get(name, name) for name in ids] if spelt else ids for ids, spelt in sides]

    def ruled_out(self) -> tuple[sp.csr_array, Outsiders | None]:
        """The pairs that a filter dropped.

        First those of the run's users, and then those of users who have no other pair.
        """
        tables = [table for table in self.dataset.report.filtered if len(table)]
        own, items, n_rows = IdMap(self.users), IdMap(self.items), len(self.users) + 1
        named = (table["user"].cat.categories.tolist() for table in tables)
        others = list(dict.fromkeys(n for names in named for n in names if not own.row(n)))
        users = IdMap(self.users + others) if others else own
        none = sp.csr_array((n_rows + len(others), len(self.items) + 1), dtype=bool)
        pairs = sum((pairs_by_id(table, users, items) for table in tables), none)
        if not len(rows := np.flatnonzero(np.diff(pairs.indptr)[n_rows:])):
            return pairs[:n_rows], None
        return pairs[:n_rows], Outsiders([others[r] for r in rows], pairs[np.r_[0, n_rows + rows]])

    @property
    def reading(self) -> dict[str, Any]:
        """The settings that read this table again in the same way."""
        return table_settings(self.dataset.settings).model_dump() | {"dataset": self.named}

    def described(self, split: Split) -> dict[str, Any]:
        paths, report = [str(path.resolve()) for path in self.source.paths], self.dataset.report
        where = {"name": self.source.name, "path": paths[0] if len(paths) == 1 else paths or None}
        return (
            self.counts
            | split.sizes
            | where
            | {"rows": report.rows, "dropped": dict(report.dropped)}
        )
