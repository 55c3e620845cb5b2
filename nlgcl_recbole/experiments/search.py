"""RecBole's `HyperTuning`, made seeded, complete, parallel and proof against failed trials."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import hyperopt
import numpy as np
from recbole.trainer import HyperTuning

from nlgcl_recbole.errors import Conflict, UserError
from nlgcl_recbole.experiments import spaces
from nlgcl_recbole.experiments.runner import TrialRunner
from nlgcl_recbole.experiments.trial import Outcome, Trial
from nlgcl_recbole.settings.resolving import resolve
from nlgcl_recbole.training.stopping import sign_of

Point = dict[str, Any]
# After this many draws in a row that are invalid or were tried, the space counts as used up.
_MOST_REDRAWS = 200
# hyperopt's own 20 would be most of a short search. It is fixed, so that a search can be extended.
_RANDOM_FIRST = 6


class Tried(NamedTuple):
    point: Point
    trial: Trial
    outcome: Outcome


class Search(HyperTuning):
    """Suggestions depend on the seed and on earlier scores alone, so stored trials replay."""

    def __init__(
        self,
        runner: TrialRunner,
        layers: Sequence[Mapping[str, Any]],
        space: spaces.Space,
        algo: str,
        trials: int,
    ) -> None:
        by_kind: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for key, (kind, numbers) in space.items():
            by_kind[kind][key] = numbers
        informed = partial(hyperopt.tpe.suggest, n_startup_jobs=_RANDOM_FIRST, verbose=False)
        suggest = informed if algo == "bayes" else "random"
        super().__init__(
            None, params_dict=by_kind or {"choice": {}}, algo=suggest, max_evals=trials
        )
        self.runner, self.layers, self.ranges = runner, layers, space
        self.is_exhaustive, self.is_adaptive = algo == "exhaustive", algo == "bayes"
        values = resolve(*layers).values
        self.name, self.sign = values["model"], sign_of(values["valid_metric"])
        self.random = np.random.default_rng(values["seed"])
        self.domain, self.record = hyperopt.Domain(None, self.space), hyperopt.Trials()
        self.tried: list[Tried] = []
        self.skipped: set[str] = set()
        # hyperopt's entries for each trial that has been handed out.
        self._entries: dict[str, list[Any]] = {}

    def run(self, with_defaults: bool = False) -> Tried | None:
        """The best trial, if any ended. `with_defaults` spends the first on the plain settings."""
        points = self._grid() if self.is_exhaustive else self._draws()
        waiting: list[tuple[Point, Trial]] = [({}, self._trial({}))] if with_defaults else []
        while True:
            room = self.max_evals - len(self.tried)
            room = min(room, self.runner.workers.place.count) if self.is_adaptive else room
            waiting += islice(points, room - len(waiting))
            if not waiting:
                break
            outcomes = self.runner.run([trial for _, trial in waiting])
            for (point, trial), outcome in zip(waiting, outcomes, strict=True):
                self.tried.append(Tried(point, trial, outcome))
                for entry in self._entries[trial.key]:
                    self._tell(entry, outcome)
            waiting = []
        if not self.tried:
            raise UserError("No point of the search space is a valid set of settings.")
        ended = [tried for tried in self.tried if not tried.outcome.error]
        best = max(ended, key=lambda tried: self.sign * tried.outcome.facts["score"], default=None)
        if best:
            self.best_params, self.best_score = best.point, best.outcome.facts["score"]
        return best

    def _trial(self, point: Point) -> Trial:
        shown = " ".join(f"{key}={value}" for key, value in point.items()) or "with its defaults"
        values = self.runner.settled(resolve(*self.layers, point))
        trial = Trial(f"{self.name} {shown}", values, is_tested=False)
        self._entries.setdefault(trial.key, [])
        return trial

    def _new_trial(self, point: Point) -> Trial | None:
        """`None` for settings that conflict, or that were tried."""
        known = len(self._entries)
        with suppress(Conflict):
            trial = self._trial(point)
            return trial if len(self._entries) > known else None
        self.skipped.add(str(point))
        return None

    def _grid(self) -> Iterator[tuple[Point, Trial]]:
        return ((p, trial) for p in spaces.grid(self.ranges) if (trial := self._new_trial(p)))

    def _draws(self) -> Iterator[tuple[Point, Trial]]:
        misses = 0
        while self.ranges and misses < _MOST_REDRAWS:
            # The informed search would suggest the same point again.
            suggest = hyperopt.rand.suggest if misses else self.algo
            seed = int(self.random.integers(2**31 - 1))
            (entry,) = suggest(self.record.new_trial_ids(1), self.domain, self.record, seed)
            drawn = hyperopt.space_eval(self.space, hyperopt.base.spec_from_misc(entry["misc"]))
            point = {key: self._plain(key, drawn[key]) for key in self.ranges}
            if trial := self._new_trial(point):
                self._entries[trial.key].append(entry)
                yield point, trial
            misses = 0 if trial else misses + 1

    def _plain(self, key: str, value: Any) -> Any:
        if self.ranges[key].kind != "choice":
            return spaces.rounded(value)
        return list(value) if isinstance(value, tuple) else value

    def _tell(self, entry: dict[str, Any], outcome: Outcome) -> None:
        entry["state"], entry["result"] = hyperopt.JOB_STATE_DONE, {"status": hyperopt.STATUS_FAIL}
        if not outcome.error:
            entry["result"] = {
                "status": hyperopt.STATUS_OK,
                "loss": -self.sign * outcome.facts["score"],
            }
        self.record.insert_trial_doc(entry)
        self.record.refresh()
