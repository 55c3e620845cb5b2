"""A trained run, as users hold it."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from nlgcl_recbole.console import console
from nlgcl_recbole.data.id_map import IdMap
from nlgcl_recbole.data.readers.sources import Tables
from nlgcl_recbole.serving.audience import audiences
from nlgcl_recbole.serving.earlier import (
    AUDIENCES,
    NEIGHBOURS,
    RECOMMENDATIONS,
    USER_NEIGHBOURS,
    scores_by,
)
from nlgcl_recbole.serving.export import export_vectors
from nlgcl_recbole.serving.inputs import Ids, Inputs
from nlgcl_recbole.serving.lists import (
    AUDIENCE,
    RECOMMENDED,
    SIMILAR,
    SIMILAR_USERS,
    Lists,
    to_frame,
)
from nlgcl_recbole.serving.output import Output
from nlgcl_recbole.serving.recommender import Recommender
from nlgcl_recbole.serving.scores import score_ids, score_pairs
from nlgcl_recbole.settings import arguments
from nlgcl_recbole.store.run_folder import RunFolder
from nlgcl_recbole.store.saved_model import SavedModel
from nlgcl_recbole.workers.cluster import require_ray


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
        candidates: Tables | None = None,
        allow: Ids | None = None,
        deny: Ids | None = None,
        unknown: str = "error",
        explain: bool = False,
        ray: str | None = None,
        out: str | Path | None = None,
        overwrite: bool = False,
        threads: int | None = None,
        **options: Any,
    ) -> pd.DataFrame | None:
        """`user_id`, `item_id`, `rank` and `score`. A list may be shorter than `k`.

        `users` defaults to those of `candidates`, or else of `history`, or else to all. `explain`
        adds `signal` and `because_1` to `because_3`. With `out`, the rows are streamed to that
        file (`"-"` is standard output) and nothing is returned. `options` say how to read the
        tables and files of ids, as in `train`. `ray` is the address of a cluster that shares the
        users, with `threads` for each worker.
        """
        k = arguments.count("k", k)
        threads = arguments.threads(threads) or (None if ray else self.threads)
        exclude, explain = self._exclude(exclude), arguments.flag("explain", explain)
        arguments.choice("unknown", unknown, "error", "popular")
        if ray is not None:
            require_ray()
        output = None if out is None else Output("out", out, RECOMMENDATIONS, overwrite)
        inputs = Inputs(self.model.config, options, history is not None, candidates is not None)
        recommender, recent, listed = self.recommender, None, None
        if history is not None:
            recent = recommender.history(*inputs.pairs(history, "history"))
        if candidates is not None:
            listed = recommender.candidates(inputs.given_pairs(candidates, "candidates"))
        known = [table.users for table in (recommender, recent, listed) if table]
        names, allowed = inputs.ids(users, "users", *known), self._allowed(inputs, allow, deny)
        blocks = recommender.recommend(
            names, k, exclude, recent, allowed, unknown, threads, listed, explain, ray
        )
        return _deliver(blocks, RECOMMENDED, recommender.items, output, inputs)

    def score(
        self,
        pairs: Tables,
        *,
        unknown: str = "error",
        out: str | Path | None = None,
        overwrite: bool = False,
        threads: int | None = None,
        **options: Any,
    ) -> pd.DataFrame | None:
        """`user_id`, `item_id` and the `score` of `recommend`, for each row of `pairs` in turn.

        With `unknown="blank"`, a pair that the model cannot score gets NaN.
        """
        recommender, threads = self.recommender, arguments.threads(threads) or self.threads
        arguments.choice("unknown", unknown, "error", "blank")
        kind = scores_by(partial(score_ids, recommender))
        output = None if out is None else Output("out", out, kind, overwrite)
        inputs = Inputs(self.model.config, options, has_pairs=False, has_given=True)
        tables = score_pairs(recommender, inputs.given_pairs(pairs, "pairs"), unknown, threads)
        if output is None:
            return pa.concat_tables(tables).to_pandas()
        output.refuse_to_replace(inputs.paths)
        output.write(tables)
        return None

    def audience(
        self,
        items: Ids | None = None,
        k: int = 10,
        *,
        exclude: str | None = None,
        out: str | Path | None = None,
        overwrite: bool = False,
        threads: int | None = None,
        **options: Any,
    ) -> pd.DataFrame | None:
        """`item_id`, `user_id`, `rank` and the `score` of `recommend`: each item's best users."""
        k, threads = arguments.count("k", k), arguments.threads(threads) or self.threads
        recommender, exclude = self.recommender, self._exclude(exclude)
        output = None if out is None else Output("out", out, AUDIENCES, overwrite)
        inputs = Inputs(self.model.config, options, has_pairs=False)
        names = inputs.ids(items, "items", recommender.items)
        blocks = audiences(recommender, names, k, exclude, threads)
        return _deliver(blocks, AUDIENCE, recommender.users, output, inputs)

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
        near = self.recommender.near_items
        names = inputs.ids(items, "items", near.ids)
        blocks = near.nearest(names, k, self._allowed(inputs, allow, deny), threads)
        return _deliver(blocks, SIMILAR, near.ids, output, inputs)

    def similar_users(
        self,
        users: Ids | None = None,
        k: int = 10,
        *,
        out: str | Path | None = None,
        overwrite: bool = False,
        threads: int | None = None,
        **options: Any,
    ) -> pd.DataFrame | None:
        """`user_id`, `similar_user_id`, `rank` and `score`, the cosine of the model's vectors."""
        k, threads = arguments.count("k", k), arguments.threads(threads) or self.threads
        output = None if out is None else Output("out", out, USER_NEIGHBOURS, overwrite)
        inputs, near = (
            Inputs(self.model.config, options, has_pairs=False),
            self.recommender.near_users,
        )
        blocks = near.nearest(inputs.ids(users, "users", near.ids), k, None, threads)
        return _deliver(blocks, SIMILAR_USERS, near.ids, output, inputs)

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

    def _exclude(self, exclude: str | None) -> str:
        if exclude is None:
            return "none" if self.model.repeats else "all"
        arguments.choice("exclude", exclude, "all", "train", "none")
        return exclude


def _deliver(
    blocks: Iterator[Lists],
    names: tuple[str, ...],
    listed: IdMap,
    output: Output | None,
    inputs: Inputs,
) -> pd.DataFrame | None:
    inputs.finish()
    if output is None:
        return to_frame(blocks, names, listed)
    output.refuse_to_replace(inputs.paths)
    output.write(block.arrow(names, listed) for block in blocks)
    return None


def load(path: str | Path, *, threads: int | None = None) -> Run:
    """Open a run folder. It holds only arrays and JSON, so opening it executes nothing."""
    folder, threads = RunFolder(arguments.path("run", path)), arguments.threads(threads)
    model, result = folder.read()
    if result is None:
        console.print(f"{path} is unfinished: this is its best model so far. --resume goes on.")
    return Run(model, result or {}, folder.path, threads)
