"""A checked request for lists, which is answered a block of users at a time, here or on Ray."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from nlgcl_recbole.errors import UserError
from nlgcl_recbole.scoring.explain import explain
from nlgcl_recbole.scoring.scorer import VectorScorer, only_items, rows_of
from nlgcl_recbole.serving.lists import Lists
from nlgcl_recbole.store.result import Failure
from nlgcl_recbole.workers.cluster import Cluster
from nlgcl_recbole.workers.pool import Shared, Task


class Request(NamedTuple):
    scorer: VectorScorer
    # By user code.
    mask: sp.csr_array
    codes: np.ndarray
    k: int
    allowed: np.ndarray | None
    threads: int | None
    # Each has a row for each of `codes`: newer items, more to leave out, and the only ones to rank.
    recent: sp.csr_array | None
    seen: sp.csr_array | None
    candidates: sp.csr_array | None
    unknown: str
    explains: bool

    def lists(self, block: slice) -> Lists:
        """Without their owners' names."""
        scorer, own, added = self.scorer, self.codes[block], rows_of(self.recent, block)
        has_item, masked, rows, sources = scorer.trained.has_item, self.mask, own, None
        if self.seen is not None or self.candidates is not None:
            masked = masked[own] if self.seen is None else masked[own] + self.seen[block]
            masked.sort_indices()
            rows = np.arange(len(own))
        if self.candidates is None:
            items, scores = scorer.top_k(
                own,
                masked,
                self.k,
                rows=rows,
                recent=added,
                allowed=self.allowed,
                threads=self.threads,
            )
        else:
            allowed = has_item if self.allowed is None else self.allowed
            listed = only_items(self.candidates[block] > masked, allowed)
            items, scores = scorer.top_k_among(own, listed, self.k, added, self.threads)
        if self.unknown == "popular":
            is_folded = ~scorer.trained.has_user[own]
            if added is not None:
                is_folded |= (added > scorer.basis[own]) @ has_item
            kinds = [scorer.strangers(own, added), is_folded]
            sources = np.select(kinds, ["popular", "history"], "model").tolist()
        reasons = explain(scorer, own, items, added, self.threads) if self.explains else None
        return Lists((), items, scores, sources, reasons)


def on_cluster(address: str, request: Request, blocks: Sequence[slice]) -> Iterator[Lists]:
    """A list depends on its user alone, so it is the same whichever worker makes it."""
    with closing(Cluster(address, None, request.threads, may_use_gpu=False)) as pool:
        shared = Shared(request._replace(threads=pool.threads))
        for lists in pool.in_order([Task(Request.lists, (block,)) for block in blocks], shared):
            if isinstance(lists, Failure):
                raise UserError(f"A block of users could not be ranked. {lists.error}")
            yield lists
