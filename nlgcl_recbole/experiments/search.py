"""A search over RecBole's kind of space: seeded, parallel, and proof against failed trials."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import hyperopt
import numpy as np
from hyperopt.fmin import generate_trials_to_calculate
from recbole.trainer import HyperTuning

from nlgcl_recbole.errors import Conflict, UserError
from nlgcl_recbole.experiments.runner import TrialRunner
from nlgcl_recbole.experiments.trial import Trial
from nlgcl_recbole.models.registry import resolve
from nlgcl_recbole.pipeline import spaces
from nlgcl_recbole.pipeline.spaces import Point
from nlgcl_recbole.reports.entries import Entry
from nlgcl_recbole.settings.resolving import Overrides
from nlgcl_recbole.settings.schema import sign_of

# After this many draws in a row that are invalid or were tried, the space counts as used up.
_MOST_REDRAWS = 200
# hyperopt's own 20 would be most of a short search. It is fixed, so that a search can be extended.
_RANDOM_FIRST = 6
_INFORMED = partial(hyperopt.tpe.suggest, n_startup_jobs=_RANDOM_FIRST, verbose=False)


class Search:
    """Suggestions depend on the seed and on earlier scores alone, so stored trials replay."""

    def __init__(
        self,
        runner: TrialRunner,
        overrides: Overrides,
        space: spaces.Space,
        algo: str,
        label: str = "",
    ) -> None:
        self.runner, self.overrides, self.space, self.algo = runner, overrides, space, algo
        config = resolve(*overrides)
        self.name, self.sign = label or config.spec.name, sign_of(config.training.valid_metric)
        self.random = np.random.default_rng(config.run.seed)
        self.entries: list[Entry] = []
        self.skipped: set[str] = set()
        self._digests: set[str] = set()
        # hyperopt's coordinates of each trial that it suggested, and what became of those that ran.
        self._coordinates: dict[str, Point] = {}
        self._told: list[tuple[Point, dict[str, Any]]] = []

    def run(self, budget: int, with_defaults: bool = False) -> Entry | None:
        """The best trial, if any ended. `with_defaults` spends the first on the plain settings."""
        is_grid = self.algo == "exhaustive"
        trials = filter(None, map(self._new, spaces.grid(self.space))) if is_grid else self._draws()
        waiting = list(filter(None, [self._new({})])) if with_defaults else []
        while True:
            room = budget - len(self.entries)
            room = min(room, self.runner.pool.count) if self.algo == "bayes" else room
            if not (waiting := [*waiting, *islice(trials, room - len(waiting))]):
                break
            for trial, entry in zip(waiting, self.runner.run(waiting), strict=True):
                self.entries.append(entry)
                if coordinates := self._coordinates.get(trial.digest):
                    self._told.append((coordinates, self._answer(entry)))
            waiting = []
        if not self.entries:
            raise UserError("No point of the search space is a valid set of settings.")
        ended = [entry for entry in self.entries if not entry.error]
        return max(ended, key=lambda entry: self.sign * entry.result.score, default=None)

    def _answer(self, entry: Entry) -> dict[str, Any]:
        if entry.error:
            return {"status": hyperopt.STATUS_FAIL}
        return {"status": hyperopt.STATUS_OK, "loss": -self.sign * entry.result.score}

    def _new(self, point: Point) -> Trial | None:
        """`None` for settings that conflict, or that were tried."""
        shown = " ".join(f"{key}={value}" for key, value in point.items()) or "with its defaults"
        try:
            config = self.runner.settled(resolve(*self.overrides, point))
        except Conflict:
            self.skipped.add(str(point))
            return None
        if (trial := Trial(f"{self.name} {shown}", config, point)).digest in self._digests:
            return None
        self._digests.add(trial.digest)
        return trial

    def _draws(self) -> Iterator[Trial]:
        by_kind: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for key, (kind, numbers) in self.space.items():
            by_kind[kind][key] = numbers
        space, misses = HyperTuning(None, params_dict=by_kind, algo="random").space, 0
        while misses < _MOST_REDRAWS:
            # After a miss, the informed search would suggest the same point again.
            drawn, coordinates = self._suggestion(space, self.algo == "bayes" and not misses)
            if trial := self._new({key: self._plain(key, drawn[key]) for key in self.space}):
                self._coordinates[trial.digest] = coordinates
                yield trial
            misses = 0 if trial else misses + 1

    def _suggestion(self, space: Any, is_informed: bool) -> tuple[Point, Point]:
        """hyperopt has no call for one point, so `fmin` replays the known ones and adds one."""
        told, asked = self._told if is_informed else [], []
        answers = (answer for _, answer in told)

        def replay(point: Point) -> Any:
            asked.append(point)
            return next(answers, 0.0)

        record = generate_trials_to_calculate([coordinates for coordinates, _ in told])
        record.refresh()
        algo = _INFORMED if is_informed else hyperopt.rand.suggest
        hyperopt.fmin(
            replay, space, algo, len(told) + 1, trials=record, rstate=self.random, verbose=False
        )
        return asked[-1], {key: values[-1] for key, values in record.vals.items()}

    def _plain(self, key: str, value: Any) -> Any:
        if self.space[key].kind != "choice":
            return spaces.rounded(value)
        return list(value) if isinstance(value, tuple) else value
