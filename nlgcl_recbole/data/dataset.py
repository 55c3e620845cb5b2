"""RecBole's `Dataset`, with the same ids and splits but whole-array filters and, by default,
no repeats.

RecBole's models and splits take one, so `Interactions` can be made into one and back.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType

from nlgcl_recbole.data.interactions import Interactions, first_of_each_pair
from nlgcl_recbole.data.readers.rows import LoadReport
from nlgcl_recbole.data.split import Split
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings.schema import K_CORE_KEYS, DataSettings

REPEATED = "a repeated pair"
OUTSIDE_CORE = "its user or item has too few pairs, or too many"
WEIGHT_FIELD = "event weight"


def dataset_config(settings: DataSettings) -> Any:
    """All that a `Dataset` asks of a `Config`, which cannot be made without a model."""
    return defaultdict(lambda: None, settings.model_dump())


def _fields(dataset: Dataset) -> dict[str, str]:
    """The field that holds each column of `Interactions`."""
    ids = {"users": dataset.uid_field, "items": dataset.iid_field}
    return ids | {"times": dataset.time_field, "weights": WEIGHT_FIELD}


def interactions_of(dataset: Dataset) -> Interactions:
    """Nothing is copied."""
    table, fields = dataset.inter_feat, _fields(dataset)
    ids = [dataset.field2id_token[fields[side]][1:] for side in ("users", "items")]
    columns = {name: np.asarray(table[field]) for name, field in fields.items() if field in table}
    return Interactions(ids[0], ids[1], **columns)


def _codes(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.codes.to_numpy()
    return pd.factorize(column)[0]


def _core_rows(bounded: list[tuple[np.ndarray, Any]], n_rows: int) -> np.ndarray:
    """Marks the rows that stay once each side's codes occur as often as its bounds allow."""
    rows, is_kept = np.arange(n_rows), np.zeros(n_rows, bool)
    while bounded and len(rows):
        allowed = [Dataset._within_intervals(None, np.bincount(ids), b)[ids] for ids, b in bounded]
        if (kept := np.logical_and.reduce(allowed)).all():
            break
        rows, bounded = rows[kept], [(ids[kept], bounds) for ids, bounds in bounded]
    is_kept[rows] = True
    return is_kept


def core_counts_rows(config: Any) -> bool:
    return bool(config["core_counts_repeats"] or config["keep_repeats"])


def within_core(events: Interactions, settings: DataSettings) -> Interactions:
    """The events, repeats included, whose user and item the k-core keeps."""
    pairs = events if core_counts_rows(vars(settings)) else events.distinct()
    sides = (pairs.users, pairs.items), (getattr(settings, key) for key in K_CORE_KEYS)
    bounded = [
        (ids, Dataset._parse_intervals_str(None, b)) for ids, b in zip(*sides, strict=True) if b
    ]
    if (is_kept := _core_rows(bounded, len(pairs))).all():
        return events
    return events[
        np.isin(events.users, pairs.users[is_kept]) & np.isin(events.items, pairs.items[is_kept])
    ]


class PairDataset(Dataset):
    inter_feat: Any
    file_size_list: list[int]
    benchmark_filename_list: list[Any] | None

    def __init__(self, config: Config) -> None:
        self.report = LoadReport()
        super().__init__(config)

    def _keep(self, rows: np.ndarray, reason: str) -> None:
        if not rows.all():
            self.report.drop(reason, len(rows) - np.count_nonzero(rows))
            self.inter_feat = self.inter_feat[rows]

    def _first_of_each_pair(self, order: np.ndarray | slice = slice(None)) -> np.ndarray:
        users, items = (_codes(self.inter_feat[f]) for f in (self.uid_field, self.iid_field))
        return first_of_each_pair(users, items, order)

    def _data_processing(self) -> None:
        if self.benchmark_filename_list is not None:
            self._drop_repeats_across_files()
        super()._data_processing()

    def _drop_repeats_across_files(self) -> None:
        """The earlier file keeps the pair, so the test file never changes the training pairs."""
        if self.config["keep_repeats"]:
            return
        first = self._first_of_each_pair()
        parts = np.split(first, np.cumsum(self.file_size_list)[:-1])
        self.file_size_list = [int(part.sum()) for part in parts]
        self._keep(first, "a repeated pair, or one that an earlier file of the split holds")

    def _filter_by_inter_num(self) -> None:
        """Unless the k-core counts repeats, they go before it."""
        steps = [self._drop_repeats, self._keep_core]
        for step in reversed(steps) if core_counts_rows(self.config) else steps:
            step()

    def _drop_repeats(self) -> None:
        """The earliest row of a pair stays."""
        if self.config["keep_repeats"]:
            return
        order: np.ndarray | slice = slice(None)
        if self.time_field in self.inter_feat:
            order = np.argsort(self.inter_feat[self.time_field].to_numpy(), kind="stable")
        self._keep(self._first_of_each_pair(order), REPEATED)

    def _keep_core(self) -> None:
        sides = [
            (field, feat, self._parse_intervals_str(self.config[f"{side}_inter_num_interval"]))
            for side, field, feat in (
                ("user", self.uid_field, self.user_feat),
                ("item", self.iid_field, self.item_feat),
            )
        ]
        bounded = [(_codes(self.inter_feat[f]), bounds) for f, _, bounds in sides if bounds]
        kept = _core_rows(bounded, len(self.inter_feat))
        before = self.inter_feat
        self._keep(kept, OUTSIDE_CORE)
        for field, feat, bounds in sides:
            if feat is not None and bounds:
                gone = ~feat[field].isin(self.inter_feat[field])
                if bounds[0][1] <= 0:
                    gone &= feat[field].isin(before[field])
                setattr(self, "user_feat" if field == self.uid_field else "item_feat", feat[~gone])

    def split_by_ratio(self, ratios: list[float], group_by: str | None = None) -> list[Dataset]:
        if group_by is None:
            return super().split_by_ratio(ratios)
        ratios = [ratio / sum(ratios) for ratio in ratios]
        groups = pd.factorize(self.inter_feat[group_by].numpy())[0]
        # A stable order by group: sorting packed integers is faster than an argsort.
        order = np.sort(groups << 32 | np.arange(len(groups))) & 0xFFFFFFFF
        sizes = np.bincount(groups)
        distinct, which = np.unique(sizes, return_inverse=True)
        cuts = [[0, *self._calcu_split_ids(int(size), ratios), size] for size in distinct]
        labels = np.tile(np.arange(len(ratios), dtype=np.int8), len(sizes))
        part = labels.repeat(np.diff(cuts)[which].ravel())
        self._drop_unused_col()
        columns = self.inter_feat.interaction.items()
        return [
            self.copy(Interaction({name: column[rows] for name, column in columns}))
            for rows in (torch.from_numpy(order[part == index]) for index in range(len(ratios)))
        ]

    def build(self) -> list[Dataset]:
        """Train, valid and test."""
        parts = super().build()
        if len(parts) == 2:
            parts = [*self._hold_out_validation(parts[0]), parts[1]]
        if not len(parts[0]):
            raise UserError("The training part of the split is empty.")
        return parts

    def _hold_out_validation(self, train: "PairDataset") -> list[Dataset]:
        args = self.config["eval_args"]
        if args["order"] == "TO":
            train.sort(by=self.time_field)
        else:
            train.shuffle()
        if "LS" in args["split"]:
            return train.leave_one_out(self.uid_field, "valid_only")[:2]
        group_by = self.uid_field if args["group_by"] == "user" else None
        return train.split_by_ratio(next(iter(args["split"].values()))[:2], group_by)


class InteractionsDataset(PairDataset):
    def __init__(self, config: Config, interactions: Interactions) -> None:
        self._interactions = interactions
        super().__init__(config)

    def _from_scratch(self) -> None:
        self._get_preset()
        self._get_field_from_config()
        given, fields = self.__dict__.pop("_interactions"), _fields(self)
        # Times keep their type: RecBole's float32 would reorder them.
        columns = {fields[name]: torch.from_numpy(c) for name, c in given.columns.items()}
        self.inter_feat, self.user_feat, self.item_feat = Interaction(columns), None, None
        self.feat_name_list, self.benchmark_filename_list = ["inter_feat"], None
        for field in columns:
            self.set_field_property(field, FeatureType.FLOAT, FeatureSource.INTERACTION, 1)
        for field, ids in ((self.uid_field, given.user_ids), (self.iid_field, given.item_ids)):
            self.field2type[field] = FeatureType.TOKEN
            self.field2id_token[field] = tokens = np.array(["[PAD]", *ids], object)
            self.field2token_id[field] = {token: code for code, token in enumerate(tokens)}

    def _change_feat_format(self) -> None:
        """The rows are tensors already."""


def split_interactions(
    interactions: Interactions, settings: DataSettings, given_sizes: Sequence[int] = ()
) -> Split:
    """By `eval_args` and torch's seed; or into a given split's parts, which stand in turn."""
    rows = replace(interactions, is_repeat=None) if settings.repeats else interactions.distinct()
    dataset = InteractionsDataset(dataset_config(settings), rows)
    if given_sizes:
        dataset.benchmark_filename_list = dataset.file_size_list = list(given_sizes)
    ids: Any = {"user_ids": interactions.user_ids, "item_ids": interactions.item_ids}
    train, valid, test = (replace(interactions_of(part), **ids) for part in dataset.build())
    if not settings.repeats:
        # An update takes the k-core again, and needs the repeats that it counted.
        has_counted = (
            core_counts_rows(vars(settings)) and len(interactions) > interactions.matrix.nnz
        )
        is_logged = has_counted or not interactions.is_plain
        return Split(train, valid, test, log=interactions if is_logged else None)
    pasts = train, train + valid, train + valid + test
    return Split(train.deduplicated(), valid.deduplicated(), test.deduplicated(), pasts, True)
