"""From a data set's tables to `Interactions`, through RecBole's filters."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from recbole.utils import FeatureSource, FeatureType

from nlgcl_recbole.data.catalogue import Source
from nlgcl_recbole.data.dataset import REPEATED, WEIGHT_FIELD, PairDataset, dataset_config
from nlgcl_recbole.data.interactions import Interactions
from nlgcl_recbole.data.readers.rows import LoadReport, Request, joined, read_features, read_parts
from nlgcl_recbole.data.readers.sources import table_sources
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings.schema import K_CORE_KEYS, DataSettings, TableSettings

_FIELD_KEYS = {
    "user": "USER_ID_FIELD",
    "item": "ITEM_ID_FIELD",
    "rating": "RATING_FIELD",
    "time": "TIME_FIELD",
}
_USUAL_FIELDS = {"user": "user_id", "item": "item_id", "rating": "rating", "time": "timestamp"}


def table_settings(settings: DataSettings) -> TableSettings:
    """RecBole's `ITEM_ID_FIELD` and its kin name a column, just as `item_col` does."""
    values = settings.model_dump()
    for role, key in _FIELD_KEYS.items():
        if values[key] != _USUAL_FIELDS[role]:
            values[f"{role}_col"] = values[f"{role}_col"] or values[key]
    return TableSettings.check(values)


class Loaded(NamedTuple):
    interactions: Interactions
    # For a given split: the number of distinct pairs in each file.
    given_sizes: list[int]
    report: LoadReport
    # Whether it is to be split in time. The k-core is then left to the split.
    is_future: bool


def load(
    source: Source, settings: DataSettings, options: TableSettings | None = None, **request: bool
) -> Loaded:
    """`options` replace those in `settings`. `request` may set `doubts` and `time_if_any` of the
    reader's `Request`."""
    loaded = _Tables(source, settings, options or table_settings(settings), request).loaded
    # Arrow would keep the reader's memory, which is of no use to training.
    pa.default_memory_pool().release_unused()
    return loaded


class _Tables(PairDataset):
    """It reads the ids, and only those other columns that a filter or the split needs."""

    def __init__(
        self,
        source: Source,
        settings: DataSettings,
        options: TableSettings,
        request: dict[str, Any],
    ) -> None:
        self.source, self.settings, self.options, self.request = source, settings, options, request
        self.role_fields = {role: getattr(settings, key) for role, key in _FIELD_KEYS.items()}
        self.file_size_list = []
        super().__init__(dataset_config(settings))

    def _load_data(self, token: str, dataset_path: str) -> None:
        settings, fields = self.settings, self.role_fields
        filters = {
            name: isinstance(rule, str) for name, rule in (settings.val_interval or {}).items()
        }
        for role in ("user", "item"):
            if filters.get(fields[role]):
                raise UserError(f"val_interval takes a list for {fields[role]}: ids are text.")
        loaded = (settings.load_col or {}).get("inter", ())
        request = Request(
            time=settings.eval_args.order == "TO"
            or settings.split == "future"
            or fields["time"] in filters
            or (settings.rm_dup_inter is not None and fields["time"] in loaded),
            written_time=fields["time"] in filters,
            rating=fields["rating"] in filters,
            **self.request,
            others={name: kind for name, kind in filters.items() if name not in fields.values()},
        )
        names = fields | {f"other {name}": name for name in request.others}
        frames = read_parts(self.source.tables, self.options, self.report, request)
        names["weight"] = WEIGHT_FIELD
        self.inter_feat = joined(frames).rename(columns=names)
        if len(frames) > 1:
            self._file_of_row = np.arange(len(frames)).repeat([len(frame) for frame in frames])
        self._describe(self.inter_feat, FeatureSource.INTERACTION)
        self.user_feat = self._side_file("user", request)
        self.item_feat = self._side_file("item", request)
        for name in filters:
            if name not in self.field2type:
                raise UserError(f"val_interval filters by {name!r}, and there is no such column.")

    def _describe(self, frame: pd.DataFrame, source: FeatureSource) -> None:
        for name, column in frame.items():
            is_text = isinstance(column.dtype, pd.CategoricalDtype)
            kind = FeatureType.TOKEN if is_text else FeatureType.FLOAT
            self.set_field_property(name, kind, source, 1)

    def _side_file(self, role: str, request: Request) -> pd.DataFrame | None:
        """`NAME.user` or `NAME.item`, if `load_col` asks for it. It can filter, and add ids."""
        first = table_sources(self.source.tables[0])[0]
        if role not in (self.settings.load_col or {}) or not isinstance(first, Path):
            return None
        path = first.with_name(f"{first.name.split('.')[0]}.{role}")
        if not path.exists():
            return None
        id_field = self.role_fields[role]
        wanted = {
            name: kind for name, kind in request.others.items() if name not in self.field2type
        }
        frame = read_features(path, role, self.options, wanted)
        frame = frame.rename(columns={role: id_field} | {f"other {n}": n for n in wanted})
        self._describe(frame, FeatureSource(role))
        return frame.dropna(subset=id_field).drop_duplicates(id_field)

    def _data_processing(self) -> None:
        is_split = len(self.source.tables) > 1
        steps = {
            "outside val_interval": self._filter_by_field_value,
            "absent from the .user or .item file": self._filter_inter_by_user_or_item,
        }
        if not is_split:
            steps = {REPEATED: self._remove_duplication} | steps
        for reason, step in steps.items():
            ids = self.inter_feat[[self.uid_field, self.iid_field]]
            step()
            self.report.drop(reason, len(ids) - len(self.inter_feat))
            if len(ids) > len(self.inter_feat):
                gone = ids.drop(self.inter_feat.index).set_axis(["user", "item"], axis=1)
                self.report.filtered.append(gone)
        rows = self.inter_feat
        is_timed = self.field2type.get(self.time_field) == FeatureType.FLOAT
        by_default = self.request.get("time_if_any") and is_timed and not self.report.is_atomic
        if is_future := bool(by_default or self.settings.split == "future"):
            self.config |= dict.fromkeys(K_CORE_KEYS)
        if is_split:
            files = self._file_of_row[self.inter_feat.index]
            self.file_size_list = np.bincount(files, minlength=len(self.source.tables)).tolist()
            if not (self.settings.repeats or self.settings.keep_repeats):
                self._drop_repeats_across_files()
                rows = self._weighed_within_files(rows, files)
        else:
            self._filter_by_inter_num()
        if self.settings.repeats:
            del self.report.dropped[REPEATED]
        keeps_times = is_timed and (is_future or self.settings.eval_args.order == "TO")
        interactions = self._interactions(rows, keeps_times)
        self.loaded = Loaded(interactions, self.file_size_list, self.report, is_future)

    def _weighed_within_files(self, rows: pd.DataFrame, files: np.ndarray) -> pd.DataFrame:
        """A test row must not add to the weight of a training pair."""
        if WEIGHT_FIELD not in rows:
            return rows
        pairs = [rows[self.uid_field], rows[self.iid_field]]
        first = pd.Series(files, rows.index).groupby(pairs, observed=True).transform("min")
        return rows[first == files]

    def _interactions(self, rows: pd.DataFrame, is_timed: bool) -> Interactions:
        """Those of `rows` whose user and item the k-core has kept, repeats included."""
        user_ids, users = self._coded(rows, self.uid_field, self.user_feat)
        item_ids, items = self._coded(rows, self.iid_field, self.item_feat)
        times = rows[self.time_field].to_numpy(copy=True) if is_timed else None
        weights = rows[WEIGHT_FIELD].to_numpy(copy=True) if WEIGHT_FIELD in rows else None
        if len(rows) == len(self.inter_feat):
            return Interactions(user_ids, item_ids, users, items, times, weights)
        is_repeat = np.isin(rows.index, self.inter_feat.index, invert=True)
        whole = Interactions(user_ids, item_ids, users, items, times, weights, is_repeat)
        return whole[(users > 0) & (items > 0)]

    def _filter_by_inter_num(self) -> None:
        """A user whom the k-core removes may be served popular items, but not their own."""
        ids = self.inter_feat[[self.uid_field, self.iid_field]].set_axis(["user", "item"], axis=1)
        super()._filter_by_inter_num()
        if len(self.inter_feat) < len(ids):
            stays = np.zeros(len(ids["user"].cat.categories), bool)
            stays[self.inter_feat[self.uid_field].cat.codes] = True
            self.report.filtered.append(ids[~stays[ids["user"].cat.codes]])

    def _filter_by_field_value(self) -> None:
        """An interval of times is in the table's own numbers, while their order is in dates."""
        if "written time" not in self.inter_feat:
            return super()._filter_by_field_value()
        ordered = self.inter_feat[self.time_field].copy()
        self.inter_feat[self.time_field] = self.inter_feat.pop("written time")
        super()._filter_by_field_value()
        self.inter_feat[self.time_field] = ordered[self.inter_feat.index]

    def _filter_inter_by_user_or_item(self) -> None:
        if self.user_feat is not None or self.item_feat is not None:
            super()._filter_inter_by_user_or_item()

    def _coded(
        self, rows: pd.DataFrame, field: str, side: pd.DataFrame | None
    ) -> tuple[list[str], np.ndarray]:
        """The kept ids in order of first appearance, as RecBole has them; and each row's code.

        Ids that only a given test file holds are sorted, so that its order changes nothing.
        """
        column = self.inter_feat[field].cat
        kept, text = column.codes.to_numpy(), column.categories.to_numpy(object)
        seen = pd.unique(kept[: sum(self.file_size_list[:-1]) if self.file_size_list else None])
        rest = np.setdiff1d(np.flatnonzero(np.bincount(kept)), seen)
        order = np.concatenate([seen, rest[np.argsort(text[rest])]])
        codes = np.zeros(len(text), np.int64)
        codes[order] = np.arange(1, len(order) + 1)
        ids = text[order].tolist()
        if side is not None:
            ids += side[field][~side[field].isin(text[order])].tolist()
        return ids, codes[rows[field].cat.codes.to_numpy()]
