"""Going on with a run that release 0.2 began, although today's reader takes other pairs or
another order from the same table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from recbole.data.interaction import Interaction

from nlgcl_recbole.data.ids import as_id
from nlgcl_recbole.data.loading import TableDataset
from nlgcl_recbole.store.saved_model import PARTS, SavedModel


def _named(users: Any, items: Any, pairs: sp.csr_array) -> pd.MultiIndex:
    sides = zip((users, items), pairs.nonzero(), strict=True)
    names = [np.array(["", *map(as_id, ids)], object)[rows] for ids, rows in sides]
    return pd.MultiIndex.from_arrays(names)


@dataclass
class Reading:
    """What today's reader made of the table."""

    users: list[str]
    items: list[str]
    pairs: sp.csr_array
    filtered: list[pd.DataFrame]

    def is_of_the_same_table(self, stored: SavedModel) -> bool:
        """It keeps no pair that the run did not see, and has lost none that the run holds."""
        kept = _named(self.users, self.items, self.pairs)
        dropped = [pd.MultiIndex.from_frame(frame.astype(object)) for frame in self.filtered]
        held, seen = (
            _named(stored.users, stored.items, sum(stored.pairs.values(), first))
            for first in (stored.pairs["train"], stored.filtered)
        )
        return bool(kept.isin(seen).all() and held.isin(kept.append(dropped)).all())


def stored_parts(stored: SavedModel, dataset: TableDataset) -> list[Any]:
    """RecBole's three datasets, with the run's own ids and pairs."""
    fields = dataset.uid_field, dataset.iid_field
    for field, ids in zip(fields, (stored.users, stored.items), strict=True):
        dataset.field2id_token[field] = np.array(["[PAD]", *ids], object)
        dataset.field2token_id[field] = {name: row for row, name in enumerate(["[PAD]", *ids])}
    sides = (zip(fields, stored.pairs[part].nonzero(), strict=True) for part in PARTS)
    return [
        dataset.copy(Interaction({field: torch.from_numpy(rows).long() for field, rows in side}))
        for side in sides
    ]
