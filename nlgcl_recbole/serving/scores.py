"""The scores of given pairs, in the order given."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from nlgcl_recbole.data.id_map import IdMap
from nlgcl_recbole.data.readers.columns import listing
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.ops.numba.pairs import Pairs
from nlgcl_recbole.serving.known import learnt_rows
from nlgcl_recbole.serving.lists import SCORED, blocks
from nlgcl_recbole.serving.recommender import Recommender


class _IdColumn:
    """`places` point into `names`, and are −1 for an empty id. `codes` are the model's."""

    def __init__(self, column: pd.Series, ids: IdMap, is_learnt: np.ndarray) -> None:
        self.role, self.places = column.name, column.array.codes
        self.names = ids.as_stored(column.cat.categories.tolist())
        self.codes = learnt_rows(ids, column.array, is_learnt)

    def faults(self) -> Iterator[str]:
        if len(unknown := pd.unique(self.places[(self.codes == 0) & (self.places >= 0)])):
            names = listing(self.names[place] for place in unknown)
            yield f"The model was not trained on {len(unknown):,} of the {self.role}s: {names}."
        if len(empty := np.flatnonzero(self.places < 0)):
            yield (
                f"The {self.role} id is empty in {len(empty):,} of the pairs, first in pair "
                f"{empty[0] + 1:,}."
            )

    def arrow(self) -> pa.Array:
        places = pa.array(self.places, mask=self.places < 0)
        return pa.DictionaryArray.from_arrays(places, pa.array(self.names, pa.string()))


def _scores(
    recommender: Recommender, users: np.ndarray, items: np.ndarray, threads: int | None
) -> np.ndarray:
    """NaN where a code is 0. A user's pairs are scored together, so their history is read once."""
    known = np.flatnonzero((users > 0) & (items > 0))
    # Sorting packed keys is several times as fast as `argsort`.
    keys = np.sort(users[known] << 32 | known)
    owners, order = keys >> 32, keys & 0xFFFFFFFF
    starts = np.flatnonzero(np.diff(owners, prepend=0))
    scores, pairs = (
        np.full(len(users), np.nan, "f"),
        Pairs(np.append(starts, len(keys)), items[order]),
    )
    scores[order] = recommender.scorer.pair_scores(owners[starts], pairs, threads=threads)
    return scores


def score_ids(recommender: Recommender, users: Sequence[str], items: Sequence[str]) -> np.ndarray:
    """The same for a few ids as they are written, with NaN for a blank."""
    pairs = pd.DataFrame({"user": users, "item": items}, dtype="category")
    return next(score_pairs(recommender, pairs, "blank", 1))["score"].to_numpy()


def score_pairs(
    recommender: Recommender, pairs: pd.DataFrame, unknown: str, threads: int | None
) -> Iterator[pa.Table]:
    users = _IdColumn(pairs["user"], recommender.users, recommender.scorer.has_user)
    items = _IdColumn(pairs["item"], recommender.items, recommender.has_item)
    if unknown == "error" and (faults := [*users.faults(), *items.faults()]):
        raise UserError(f"{' '.join(faults)} --unknown blank gives such pairs an empty score.")
    scores = pa.array(_scores(recommender, users.codes, items.codes, threads), from_pandas=True)
    ids = users.arrow(), items.arrow()
    for block in blocks(len(pairs), 1):
        text = [column[block].dictionary_decode() for column in ids]
        yield pa.table([*text, scores[block]], list(SCORED))
