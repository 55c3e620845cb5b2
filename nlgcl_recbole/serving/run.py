"""A trained run, as users hold it."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from nlgcl_recbole.host.console import console
from nlgcl_recbole.host.errors import UserError
from nlgcl_recbole.serving.export import export_vectors
from nlgcl_recbole.serving.files import refuse_to_replace
from nlgcl_recbole.serving.folder import RunFolder
from nlgcl_recbole.serving.ids import IdMap, Ids
from nlgcl_recbole.serving.lists import RECOMMENDED, SIMILAR, Lists, to_frame
from nlgcl_recbole.serving.output import write_tables
from nlgcl_recbole.serving.recommender import Recommender
from nlgcl_recbole.serving.saved import SavedModel

Table: TypeAlias = str | Path | pd.DataFrame


class Run:
    """`result` is the content of `result.json`; `path` is `None` for a run that was not saved."""

    def __init__(
        self,
        model: SavedModel,
        result: dict[str, Any],
        path: Path | None,
        threads: int | None = None,
    ) -> None:
        self.model, self.result, self.path, self._threads = model, result, path, threads

    def __repr__(self) -> str:
        return f"Run({self.path}, {len(self.users):,} users, {len(self.items):,} items)"

    @property
    def users(self) -> list[str]:
        return self.model.users

    @property
    def items(self) -> list[str]:
        return self.model.items

    @property
    def user_vectors(self) -> np.ndarray:
        """A row for each of `users`. A score is a dot product with a row of `item_vectors`."""
        self.model.require_vectors()
        return self.model.user_vectors[1:]

    @property
    def item_vectors(self) -> np.ndarray:
        self.model.require_vectors()
        return self.model.item_vectors[1:]

    @cached_property
    def recommender(self) -> Recommender:
        self.model.require_vectors()
        return Recommender(self.model, self._threads)

    def recommend(
        self,
        users: Ids | None = None,
        k: int = 10,
        *,
        exclude: str = "all",
        history: Table | None = None,
        allow: Ids | None = None,
        deny: Ids | None = None,
        unknown: str = "error",
        out: str | Path | None = None,
        **columns: Any,
    ) -> pd.DataFrame | None:
        """`user_id`, `item_id`, `rank` and `score`. A list may be shorter than `k`.

        `users` defaults to those of `history` if it is given, and else to all. With `out`, the
        rows are streamed to that file (`"-"` is standard output) and nothing is returned.
        `columns` says how to read `history`, as in `train`.
        """
        recommender, recent = self.recommender, None
        if history is not None:
            refuse_to_replace(out, history)
            recent, skipped = recommender.history(*self.read_pairs(history, columns))
            if skipped:
                console.print(f"Dropped {skipped:,} rows: the model does not know the item")
        elif unused := columns.keys() - {"encoding", "user_col", "item_col"}:
            raise UserError(f"Unknown option {min(unused)}, or it needs a history.")
        names = self._ids(users, "user", out, columns)
        allowed = self._allowed(allow, deny, out, columns)
        blocks = recommender.recommend(names, k, exclude, recent, allowed, unknown)
        return self._deliver(blocks, RECOMMENDED, out)

    def similar(
        self,
        items: Ids | None = None,
        k: int = 10,
        *,
        allow: Ids | None = None,
        deny: Ids | None = None,
        out: str | Path | None = None,
    ) -> pd.DataFrame | None:
        """`item_id`, `similar_item_id`, `rank` and `score`, a cosine. Otherwise as `recommend`."""
        names, allowed = self._ids(items, "item", out, {}), self._allowed(allow, deny, out, {})
        blocks = self.recommender.similar(names, k, allowed)
        return self._deliver(blocks, SIMILAR, out)

    def export(self, out: str | Path) -> None:
        """`users.parquet` and `items.parquet` with ids and vectors, and each side as `.npy`."""
        sides = {"user": (self.users, self.user_vectors), "item": (self.items, self.item_vectors)}
        export_vectors(Path(out), sides)

    def read_pairs(
        self, table: Table, columns: dict[str, Any]
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Another table's interactions, and the pairs that it rates too low."""
        from nlgcl_recbole.data.interactions import Account, read_interactions

        source, account = table if isinstance(table, pd.DataFrame) else Path(table), Account()
        pairs = read_interactions(source, self._table_settings(columns), account)
        if account.dropped or not isinstance(table, pd.DataFrame):
            console.print("\n".join(account.lines()))
        return pairs, (account.filtered or [pairs[:0]])[0]

    def _table_settings(self, columns: dict[str, Any]) -> Any:
        """The run's column names, code page and `min_rating` carry over."""
        from nlgcl_recbole.host.settings import table_options

        return table_options(columns).remembering(self.model.config)

    def _ids(
        self, ids: Ids | None, role: str, out: str | Path | None, columns: dict[str, Any]
    ) -> list[str] | None:
        known: IdMap = getattr(self.recommender, f"{role}s")
        listed = None if ids is None else known.understand(ids)
        if not isinstance(listed, Path):
            return listed
        from nlgcl_recbole.data.id_lists import read_ids

        refuse_to_replace(out, listed)
        return read_ids(listed, role, self._table_settings(columns), known.row_of)

    def _allowed(
        self, allow: Ids | None, deny: Ids | None, out: str | Path | None, columns: dict[str, Any]
    ) -> np.ndarray | None:
        return self.recommender.allowed(
            self._ids(allow, "item", out, columns), self._ids(deny, "item", out, columns)
        )

    def _deliver(
        self, blocks: Iterator[Lists], names: tuple[str, ...], out: str | Path | None
    ) -> pd.DataFrame | None:
        items = self.recommender.items
        if out is None:
            return to_frame(blocks, names, items)
        refuse_to_replace(out, self.result.get("data", {}).get("path"))
        write_tables(None if out == "-" else out, (block.arrow(names, items) for block in blocks))
        return None


def load(path: str | Path, *, threads: int | None = None) -> Run:
    """Open a run folder. It holds only arrays and JSON, so opening it executes nothing."""
    folder = RunFolder(path)
    model, result = folder.read_model(), folder.read_result()
    if result is None:
        console.print(f"{path} is unfinished: this is its best model so far. --resume goes on.")
    return Run(model, result or {}, folder.path, threads)
