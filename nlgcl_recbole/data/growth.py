"""Adding a table's events to those that a run holds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from nlgcl_recbole.data.id_map import IdMap
from nlgcl_recbole.data.interactions import Interactions, first_of_each_pair


def _extended(held: Sequence[str], names: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The held ids, then the further ones; and a map from the codes of `names` to theirs."""
    codes = np.append(0, IdMap(held).rows(names))
    new = np.flatnonzero(codes == 0)[1:]
    codes[new] = len(held) + 1 + np.arange(len(new))
    return [*held, *(names[code - 1] for code in new)], codes


def _numbered(events: Interactions) -> pd.MultiIndex:
    """Each row's values, and how many equal rows come before it."""
    rows = pd.DataFrame(events.columns)
    return pd.MultiIndex.from_frame(rows.assign(copy=rows.groupby(list(rows)).cumcount()))


def grown(held: Interactions, table: Interactions) -> tuple[Interactions, Interactions]:
    """All the events, and those of them that are new. Held users and items keep their codes.

    A row is held if one agrees in user, item, time and weight. Each held row stands for one such.
    """
    user_ids, users = _extended(held.user_ids, table.user_ids)
    item_ids, items = _extended(held.item_ids, table.item_ids)
    held = replace(held, user_ids=user_ids, item_ids=item_ids, is_repeat=None)
    rows = users[table.users], items[table.items], table.times, table.weights
    table = Interactions(user_ids, item_ids, *rows)
    near = held[np.isin(held.users << 32 | held.items, table.users << 32 | table.items)]
    new = table[~_numbered(table).isin(_numbered(near))] if len(near) else table
    events = held + new
    return replace(events, is_repeat=~first_of_each_pair(events.users, events.items)), new
