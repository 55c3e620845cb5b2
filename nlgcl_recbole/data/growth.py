"""Adding a table's events to those that a run holds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from nlgcl_recbole.data.id_map import IdMap
from nlgcl_recbole.data.interactions import Interactions


def _extended(held: Sequence[str], names: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The held ids, then the further ones; and a map from the codes of `names` to theirs."""
    codes = np.append(0, IdMap(held).rows(names))
    new = np.flatnonzero(codes == 0)[1:]
    codes[new] = len(held) + 1 + np.arange(len(new))
    return [*held, *(names[code - 1] for code in new)], codes


def recoded(events: Interactions, users: Sequence[str], items: Sequence[str]) -> Interactions:
    """With the codes of these ids. The ids that they lack follow them."""
    user_ids, of_users = _extended(users, events.user_ids)
    item_ids, of_items = _extended(items, events.item_ids)
    columns = of_users[events.users], of_items[events.items], events.times, events.weights
    return Interactions(user_ids, item_ids, *columns)


def _numbered(events: Interactions) -> pd.MultiIndex:
    """Each row's values, and how many equal rows come before it."""
    rows = pd.DataFrame(events.columns)
    # A weight is the same in a file that holds it as a float32.
    rows = rows.astype({"weights": "float32"}) if "weights" in rows else rows
    return pd.MultiIndex.from_frame(rows.assign(copy=rows.groupby(list(rows)).cumcount()))


def grown(held: Interactions, table: Interactions, all_new: bool = False) -> Interactions:
    """The held events with their codes, then those of `table` that are new.

    A row is held if one agrees in user, item, time and weight. Each held row stands for one such.
    """
    table = recoded(table, held.user_ids, held.item_ids)
    held = replace(held, user_ids=table.user_ids, item_ids=table.item_ids, is_repeat=None)
    near = held[np.isin(held.users << 32 | held.items, table.users << 32 | table.items)]
    if len(near) and not all_new:
        table = table[~_numbered(table).isin(_numbered(near))]
    return held + table
