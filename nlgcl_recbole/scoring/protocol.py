"""Which pairs are wanted, and which are left out, when a model is judged on a part of its split."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from nlgcl_recbole.scoring.evaluator import Evaluator
from nlgcl_recbole.settings.schema import MetricSettings, TrainingSettings

# With at most this many validation items in it, a user's list serves the test too.
SPARE_RANKS = 6


def _of_users(pairs: sp.csr_array, is_kept: np.ndarray) -> sp.csr_array:
    return (sp.diags_array(is_kept, dtype=bool, format="csr") @ pairs).sorted_indices()


class Question(NamedTuple):
    target: sp.csr_array
    # The pairs before the target. They are masked, unless `repeats`.
    earlier: sp.csr_array
    repeats: bool = False

    def evaluator(self, settings: MetricSettings, depth: int = 1) -> Evaluator:
        """Every metric, on every user."""
        return Evaluator(self.target, self.earlier, settings, None, depth, self.repeats)

    def validator(
        self, settings: TrainingSettings, n_users: int | None, depth: int = 1
    ) -> Evaluator:
        """Only `valid_metric`, on at most `n_users`."""
        name, _, k = settings.valid_metric.partition("@")
        one = settings.model_copy(update={"metrics": [name], "topk": [int(k or 1)]})
        return Evaluator(self.target, self.earlier, one, n_users, depth, self.repeats)


def questions(
    pairs: Mapping[str, sp.csr_array], repeats: bool, is_future: bool
) -> tuple[Question, Question]:
    """For validation and for the test. The future is asked only of users who have a past."""
    train, valid, test = pairs.values()
    first, second = (
        Question(
            _of_users(target, np.diff(earlier.indptr) > 0) if is_future else target,
            earlier,
            repeats,
        )
        for target, earlier in ((valid, train), (test, train + valid))
    )
    return first, second
