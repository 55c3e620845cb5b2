"""Ranked lists as long tables in the user's own ids."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from nlgcl_recbole.data.id_map import IdMap
from nlgcl_recbole.scoring.explain import N_CAUSES, SIGNALS, Reasons

RECOMMENDED = ("user_id", "item_id", "rank", "score")
SIMILAR = ("item_id", "similar_item_id", "rank", "score")
SIMILAR_USERS = ("user_id", "similar_user_id", "rank", "score")
AUDIENCE = ("item_id", "user_id", "rank", "score")
SCORED = ("user_id", "item_id", "score")
# A column for each item, since any separator could be part of an id.
EXPLAINED = ("signal", *(f"because_{n + 1}" for n in range(N_CAUSES)))

_ROWS_A_BLOCK = 1 << 19


def blocks(n: int, k: int) -> Iterator[slice]:
    """Of `n` lists. There is at least one, so that an empty result still has its columns."""
    size = max(1, min(_ROWS_A_BLOCK // k, 1 << 15))
    return (slice(low, low + size) for low in range(0, max(n, 1), size))


class Lists(NamedTuple):
    """A row of items and scores for each owner. Item 0 fills a list that ran short."""

    owners: Sequence[str]
    items: np.ndarray
    scores: np.ndarray
    sources: Sequence[str] | None = None
    reasons: Reasons | None = None

    def arrow(self, names: Sequence[str], item_ids: IdMap) -> pa.Table:
        owner, place = self.items.nonzero()
        cells = [
            pa.array(self.owners, pa.string()).take(owner),
            item_ids.arrow_by_row.take(self.items[owner, place]),
            place + 1,
            self.scores[owner, place],
        ]
        columns = dict(zip(names, cells, strict=True))
        if self.sources is not None:
            columns["source"] = pa.array(self.sources, pa.string()).take(owner)
        if self.reasons is not None:
            signals, causes = (array[owner, place] for array in self.reasons)
            cells = [pa.array(SIGNALS).take(pa.array(signals, mask=signals < 0))]
            cells += [item_ids.arrow_by_row.take(pa.array(c, mask=c == 0)) for c in causes.T]
            columns |= zip(EXPLAINED, cells, strict=True)
        return pa.table(columns)


def to_frame(lists: Iterable[Lists], names: tuple[str, ...], item_ids: IdMap) -> pd.DataFrame:
    first, *rest = lists
    is_plain = first.sources is None and first.reasons is None
    if len(first.owners) == 1 and not rest and is_plain and _FROM_BLOCKS:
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
    columns = (owners, items, np.arange(1, n + 1)[None], lists.scores[:, :n])
    return _FROM_BLOCKS(
        list(zip(columns, _PLACES, strict=True)),
        index=pd.RangeIndex.from_range(range(n)),
        columns=_labels(names).view(),
    )
