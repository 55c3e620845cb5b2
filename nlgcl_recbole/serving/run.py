"""A trained run, as users hold it."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from nlgcl_recbole.host.console import console
from nlgcl_recbole.host.errors import UserError
from nlgcl_recbole.serving.files import replacing
from nlgcl_recbole.serving.folder import RunFolder
from nlgcl_recbole.serving.ids import Ids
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
        return self.model.user_vectors[1:]

    @property
    def item_vectors(self) -> np.ndarray:
        return self.model.item_vectors[1:]

    @cached_property
    def recommender(self) -> Recommender:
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
            recent, skipped = recommender.history(self.read_pairs(history, columns))
            if skipped:
                console.print(f"Dropped {skipped:,} rows: the model does not know the item")
        elif columns:
            raise UserError(f"Unknown option {next(iter(columns))}, or it needs a history.")
        allowed = recommender.allowed(allow, deny)
        blocks = recommender.recommend(users, k, exclude, recent, allowed, unknown)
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
        blocks = self.recommender.similar(items, k, self.recommender.allowed(allow, deny))
        return self._deliver(blocks, SIMILAR, out)

    def export(self, out: str | Path) -> None:
        """`users.parquet` and `items.parquet` with ids and vectors, and each side as `.npy`."""
        sides = {"user": (self.users, self.user_vectors), "item": (self.items, self.item_vectors)}
        for side, (ids, vectors) in sides.items():
            rows = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
            table = pa.table({f"{side}_id": pa.array(ids, pa.string()), "vector": rows})
            write_tables(Path(out, f"{side}s.parquet"), [table])
            for name, array in (("vectors", vectors), ("ids", np.array(ids))):
                with replacing(Path(out, f"{side}_{name}.npy")) as path, path.open("wb") as file:
                    np.save(file, array)

    def read_pairs(self, table: Table, columns: dict[str, Any]) -> pd.DataFrame:
        """Another table of interactions. The run's column names and `min_rating` carry over."""
        from nlgcl_recbole.data.interactions import Account, read_interactions
        from nlgcl_recbole.host.settings import table_options

        settings, account = table_options(columns).remembering(self.model.config), Account()
        source = table if isinstance(table, pd.DataFrame) else Path(table)
        pairs = read_interactions(source, settings, account)
        if account.dropped or not isinstance(table, pd.DataFrame):
            console.print("\n".join(account.lines()))
        return pairs

    def _deliver(
        self, blocks: Iterator[Lists], names: tuple[str, ...], out: str | Path | None
    ) -> pd.DataFrame | None:
        items = self.recommender.items
        if out is None:
            return to_frame(blocks, names, items)
        refuse_to_replace(out, self.result.get("data", {}).get("path"))
        write_tables(None if out == "-" else out, (block.arrow(names, items) for block in blocks))
        return None


def refuse_to_replace(out: str | Path | None, source: Any) -> None:
    if out and isinstance(source, str | Path) and Path(out).resolve() == Path(source).resolve():
        raise UserError(f"{out} is an input of this run. Choose another file to write.")


def load(path: str | Path, *, threads: int | None = None) -> Run:
    """Open a run folder. It holds only arrays and JSON, so opening it executes nothing."""
    folder = RunFolder(path)
    model, result = folder.read_model(), folder.read_result()
    if result is None:
        console.print(f"{path} is unfinished: this is its best model so far. --resume goes on.")
    return Run(model, result or {}, folder.path, threads)
