"""One training of a comparison, a search or a study, and how a worker runs it."""

import math
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from hashlib import sha256
from importlib import import_module
from json import dumps
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakSet

from nlgcl_recbole.compat.startup import collector_paused, import_recbole
from nlgcl_recbole.data.split import Split
from nlgcl_recbole.models.ease import EASE
from nlgcl_recbole.models.registry import received, resolve
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.settings.schema import sign_of
from nlgcl_recbole.store import migrations
from nlgcl_recbole.store.plan import MACHINE_KEYS
from nlgcl_recbole.store.result import Failure, FitResult
from nlgcl_recbole.workers.pool import Task

if TYPE_CHECKING:
    from nlgcl_recbole.ops.graph import Graph
    from nlgcl_recbole.pipeline.fit import Probe

# What a worker knows of a split, for as long as it holds that split.
_graphs: "WeakKeyDictionary[Split, Graph]" = WeakKeyDictionary()
_best_merits: WeakKeyDictionary[Split, float] = WeakKeyDictionary()
_warmed_up: WeakSet[Split] = WeakSet()


@dataclass(frozen=True)
class Trial:
    """`point` is what a search chose or a study set. Only a trial in a `group` is tested."""

    label: str
    config: RunConfig
    point: Mapping[str, Any] = field(default_factory=dict)
    group: str = ""
    probe: "Probe | None" = None

    @cached_property
    def digest(self) -> str:
        settings = migrations.digested_settings(self.config)
        # EASE draws nothing and has no blend, so one solution serves every seed.
        idle = MACHINE_KEYS | {"seed", "blend"} if self.config.spec == EASE else MACHINE_KEYS
        kept = {key: value for key, value in settings.items() if key not in idle}
        content = kept, bool(self.group), self.probe and self.probe.__name__
        return sha256(dumps(content, sort_keys=True, default=str).encode()).hexdigest()[:20]

    def task(self, keeps_best: bool = False, trained: FitResult | None = None) -> Task:
        """With `keeps_best`, a result that may be the best of its search comes with its scorer.

        Given back as `trained`, it is tested with no second training.
        """
        code = pack() if (pack := self.config.spec.pack) else None
        arguments = self.config.recorded(), bool(self.group), self.probe, code, keeps_best, trained
        return Task(run_trial, arguments, "" if trained else self.group)


def shared_graph(split: Split) -> "Graph":
    from nlgcl_recbole.ops.graph import Graph

    if split not in _graphs:
        _graphs[split] = Graph(split.learnt_from.matrix, split.learnt_from.pair_weights)
    return _graphs[split]


def import_libraries() -> None:
    with collector_paused():
        import_recbole()
        import_module("nlgcl_recbole.pipeline.blending")


def run_trial(
    split: Split,
    settings: Mapping[str, Any],
    tests: bool,
    probe: "Probe | None",
    code: bytes | None,
    keeps_best: bool,
    trained: FitResult | None,
) -> FitResult | Failure:
    """In a worker. `code` holds the model's class, if that is the user's own."""
    import_recbole()
    from nlgcl_recbole.pipeline.blending import fit_with_blend
    from nlgcl_recbole.pipeline.fit import attempt, fit

    try:
        config = received(settings, code)
        if trained:
            return _tested(trained, config, split)
        _warm_up(config, split)
        # A tested run is timed, so it prepares everything itself.
        graph = None if tests else shared_graph(split)
        way = fit_with_blend if settings["blend"] else fit
        keeps = partial(_is_worth_keeping, config, split) if keeps_best else None
        return attempt(config, split, way, tests=tests, graph=graph, probe=probe, keeps=keeps)
    except Exception as error:
        traceback.print_exc()
        return Failure(f"{type(error).__name__}: {error}")


def _is_worth_keeping(config: RunConfig, split: Split, result: FitResult) -> bool:
    """The best trial of all is the best of its worker. A kept scorer ranks as `numba` does."""
    from nlgcl_recbole.pipeline.factory import on_this_machine

    merit = sign_of(config.training.valid_metric) * result.score
    if merit < _best_merits.get(split, -math.inf):
        return False
    _best_merits[split] = merit
    run = on_this_machine(config).run
    return run.device == "cpu" and run.backend in (None, "numba")


def _tested(trained: FitResult, config: RunConfig, split: Split) -> FitResult:
    from nlgcl_recbole.pipeline.fit import with_test
    from nlgcl_recbole.training.isolation import isolated

    assert trained.scorer
    with isolated(config.changed(device="cpu")):
        scorer = trained.scorer.on_threads(config.run.threads)
        return with_test(replace(trained, scorer=None), scorer, config, split, False, None)


def _warm_up(config: RunConfig, split: Split) -> None:
    from nlgcl_recbole.pipeline.fit import attempt

    if split not in _warmed_up:
        attempt(*_brief(config, split), tests=False)
        _warmed_up.add(split)


def _brief(config: RunConfig, split: Split) -> tuple[RunConfig, Split]:
    """A step on a few pairs, so that no model's time includes imports or compilation."""
    few, valid = split.train[:256], split.train
    if config.spec == EASE:
        # Its cost is set by the items, whatever the pairs.
        few = valid = few.renumbered()
    elif not config.spec.is_ours:
        # The model itself may be costly to build, whatever the pairs.
        config = resolve({**config.run.model_dump(), "model": "recbole:BPR", "embedding_size": 8})
    config = config.changed(max_steps=1, smooth_rounds=1, valid_users=8, warm_up_step=0)
    return config, Split(few, valid, few[:0])
