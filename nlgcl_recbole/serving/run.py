"""A trained run, as users hold it."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nlgcl_recbole.console import console
from nlgcl_recbole.data.readers.sources import Tables
from nlgcl_recbole.serving.earlier import NEIGHBOURS, RECOMMENDATIONS
from nlgcl_recbole.serving.export import export_vectors
from nlgcl_recbole.serving.inputs import Ids, Inputs
from nlgcl_recbole.serving.lists import RECOMMENDED, SIMILAR, Lists, to_frame
from nlgcl_recbole.serving.output import Output
from nlgcl_recbole.serving.recommender import Recommender
from nlgcl_recbole.settings import arguments
from nlgcl_recbole.store.run_folder import RunFolder
from nlgcl_recbole.store.saved_model import SavedModel


class Run:
    """`result` is the content of `result.json`; `path` is `None` for a run that was not saved."""

    def __init__(
        self,
        model: SavedModel,
        result: dict[str, Any],
        path: Path | None,
        threads: int | None = None,
        held_out: SavedModel | None = None,
    ) -> None:
        self.model, self.result, self.path, self.threads = model, result, path, threads
        self._held_out = held_out

    def __repr__(self) -> str:
        return f"Run({self.path}, {len(self.users):,} users, {len(self.items):,} items)"

    @property
    def users(self) -> Sequence[str]:
        return self.model.users

    @property
    def items(self) -> Sequence[str]:
        return self.model.items

    @cached_property
    def user_vectors(self) -> np.ndarray:
        """A row for each of `users`. Its dot product with a row of `item_vectors` is the score,
        less the blend's sparse terms.

        On both sides, the row is zero where the model has learnt nothing to make it from.
        """
        return self.recommender.scorer.queries(np.arange(1, len(self.users) + 1))

    @cached_property
    def item_vectors(self) -> np.ndarray:
        recommender = self.recommender
        return np.where(recommender.has_item[:, None], recommender.scorer.item_table, 0)[1:]

    def held_out_model(self) -> SavedModel | None:
        """The model that a refitted run's metrics describe."""
        return self._held_out or (RunFolder(self.path).read_held_out() if self.path else None)

    @cached_property
    def recommender(self) -> Recommender:
        return Recommender(self.model)

    def recommend(
        self,
        users: Ids | None = None,
        k: int = 10,
        *,
        exclude: str | None = None,
        history: Tables | None = None,
        allow: Ids | None = None,
        deny: Ids | None = None,
        unknown: str = "error",
        out: str | Path | None = None,
        overwrite: bool = False,
        threads: int | None = None,
        **options: Any,
    ) -> pd.DataFrame | None:
        """`user_id`, `item_id`, `rank` and `score`. A list may be shorter than `k`.

        `users` defaults to those of `history` if it is given, and else to all. With `out`, the
        rows are streamed to that file (`"-"` is standard output) and nothing is returned.
        `options` say how to read `history` and files of ids, as in `train`.
        """
        k, threads = arguments.count("k", k), arguments.threads(threads) or self.threads
        if exclude is None:
            exclude = "none" if self.model.repeats else "all"
        arguments.choice("exclude", exclude, "all", "train", "none")
        arguments.choice("unknown", unknown, "error", "popular")
        output = None if out is None else Output("out", out, RECOMMENDATIONS, overwrite)
        inputs = Inputs(self.model.config, options, has_pairs=history is not None)
        recommender, recent = self.recommender, None
        known = [recommender.users]
        if history is not None:
            recent, skipped = recommender.history(*inputs.pairs(history, "history"))
            known.append(recent.users)
            if skipped:
                console.print(f"Dropped {skipped:,} rows: the model does not know the item")
        names, allowed = inputs.ids(users, "users", *known), self._allowed(inputs, allow, deny)
        blocks = recommender.recommend(names, k, exclude, recent, allowed, unknown, threads)
        return self._deliver(blocks, RECOMMENDED, output, inputs)

    def similar(
        self,
        items: Ids | None = None,
        k: int = 10,
        *,
        allow: Ids | None = None,
        deny: Ids | None = None,
        out: str | Path | None = None,
        overwrite: bool = False,
        threads: int | None = None,
        **options: Any,
    ) -> pd.DataFrame | None:
        """`item_id`, `similar_item_id`, `rank` and `score`, a cosine. Otherwise as `recommend`."""
        k, threads = arguments.count("k", k), arguments.threads(threads) or self.threads
        output = None if out is None else Output("out", out, NEIGHBOURS, overwrite)
        inputs = Inputs(self.model.config, options, has_pairs=False)
        names = inputs.ids(items, "items", self.recommender.items)
        blocks = self.recommender.similar(names, k, self._allowed(inputs, allow, deny), threads)
        return self._deliver(blocks, SIMILAR, output, inputs)

    def export(self, out: str | Path, *, overwrite: bool = False) -> None:
        """`users.parquet` and `items.parquet` with ids and vectors, and each side as `.npy`.

        A user or item that has no vector is left out, since an index would rank by any stand-in.
        """
        folder, overwrite = arguments.path("out", out), arguments.flag("overwrite", overwrite)
        sides = {}
        for side, ids, vectors, has_vector in (
            ("user", self.users, self.user_vectors, self.recommender.scorer.has_user[1:]),
            ("item", self.items, self.item_vectors, self.recommender.has_item[1:]),
        ):
            if missing := np.count_nonzero(~has_vector):
                console.print(f"Left out {missing:,} {side}s that have no trained vector")
                ids, vectors = list(compress(ids, has_vector)), vectors[has_vector]
            sides[side] = ids, vectors
        export_vectors(folder, sides, overwrite)
        blend = self.result.get("blend") or {}
        if (share := blend.get("dot_product_share")) is not None:
            console.print(
                "The vectors are the dot-product part of the blend. On the validation pairs, they "
                f"reach {share:.0%} of its {blend['metric']}."
            )

    def _allowed(self, inputs: Inputs, allow: Ids | None, deny: Ids | None) -> np.ndarray | None:
        items = self.recommender.items
        return self.recommender.allowed(
            inputs.ids(allow, "allow", items), inputs.ids(deny, "deny", items)
        )

    def _deliver(
        self, blocks: Iterator[Lists], names: tuple[str, ...], output: Output | None, inputs: Inputs
    ) -> pd.DataFrame | None:
        inputs.finish()
        items = self.recommender.items
        if output is None:
            return to_frame(blocks, names, items)
        output.refuse_to_replace(inputs.paths)
        output.write(block.arrow(names, items) for block in blocks)
        return None


def load(path: str | Path, *, threads: int | None = None) -> Run:
    """Open a run folder. It holds only arrays and JSON, so opening it executes nothing."""
    folder, threads = RunFolder(arguments.path("run", path)), arguments.threads(threads)
    model, result = folder.read()
    if result is None:
        console.print(f"{path} is unfinished: this is its best model so far. --resume goes on.")
    return Run(model, result or {}, folder.path, threads)
