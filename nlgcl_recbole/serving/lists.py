"""Ranked lists as long tables in the user's own ids."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from nlgcl_recbole.data.id_map import IdMap

RECOMMENDED = ("user_id", "item_id", "rank", "score")
SIMILAR = ("item_id", "similar_item_id", "rank", "score")


class Lists(NamedTuple):
    """A row of items and scores for each owner. Item 0 fills a list that ran short."""

    owners: Sequence[str]
    items: np.ndarray
    scores: np.ndarray
    sources: Sequence[str] | None = None

    def arrow(self, names: Sequence[str], item_ids: IdMap) -> pa.Table:
        owner, place = self.items.nonzero()
        cells = [
            pa.array(self.owners, pa.string()).take(owner),
            item_ids.arrow_by_row.take(self.items[owner, place]),
            place + 1,
            self.scores[owner, place],
        ]
        table = pa.table(cells, list(names))
        if self.sources is None:
            return table
        return table.append_column("source", pa.array(self.sources, pa.string()).take(owner))


def to_frame(blocks: Iterable[Lists], names: tuple[str, ...], item_ids: IdMap) -> pd.DataFrame:
    first, *rest = blocks
    if len(first.owners) == 1 and not rest and first.sources is None and _FROM_BLOCKS:
        return _one_list(first, names, item_ids)
    table = pa.concat_tables(block.arrow(names, item_ids) for block in (first, *rest))
    return table.to_pandas()


# pandas' usual constructor takes longer than ranking every item for one user. From pandas 3 on,
# there is a public way past it.
_INTERNALS = getattr(pd.api, "internals", None)
_FROM_BLOCKS: Any = getattr(_INTERNALS, "create_dataframe_from_blocks", None)
_PLACES = [np.array([place]) for place in range(4)]


@cache
def _labels(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)


def _text(cells: list[str]) -> Any:
    return pd.arrays.ArrowStringArray(pa.array(cells, pa.large_string()), dtype=_text_type())


@cache
def _text_type() -> Any:
    return pd.StringDtype("pyarrow", na_value=np.nan)


def _one_list(lists: Lists, names: tuple[str, ...], item_ids: IdMap) -> pd.DataFrame:
    n = np.count_nonzero(lists.items)
    owners = _text([lists.owners[0]] * n)
    items = _text(item_ids.by_row[lists.items[0, :n]].tolist())
    blocks = (owners, items, np.arange(1, n + 1)[None], lists.scores[:, :n])
    return _FROM_BLOCKS(
        list(zip(blocks, _PLACES, strict=True)),
        index=pd.RangeIndex.from_range(range(n)),
        columns=_labels(names).view(),
    )
