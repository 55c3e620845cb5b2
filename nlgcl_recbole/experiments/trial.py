"""One training of a comparison, a search or a study, and how a worker runs it."""

import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from hashlib import sha256
from json import dumps
from typing import TYPE_CHECKING, Any

from nlgcl_recbole.data.split import Split
from nlgcl_recbole.models.ease import EASE
from nlgcl_recbole.models.registry import resolve, spec_of
from nlgcl_recbole.pipeline.preflight import import_recbole
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.settings.model_spec import CODE_KEY
from nlgcl_recbole.store import migrations
from nlgcl_recbole.store.plan import MACHINE_KEYS
from nlgcl_recbole.store.result import Failure, FitResult
from nlgcl_recbole.workers.pool import Task

if TYPE_CHECKING:
    from nlgcl_recbole.ops.graph import Graph
    from nlgcl_recbole.pipeline.fit import Probe

_is_warm = False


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

    @property
    def task(self) -> Task:
        code = pack() if (pack := self.config.spec.pack) else None
        arguments = self.config.recorded(), bool(self.group), self.probe, code
        return Task(run_trial, arguments, self.group)


@lru_cache(maxsize=1)
def shared_graph(split: Split) -> "Graph":
    from nlgcl_recbole.ops.graph import Graph

    return Graph(split.learnt_from.matrix, split.learnt_from.pair_weights)


def run_trial(
    split: Split,
    settings: Mapping[str, Any],
    tests: bool,
    probe: "Probe | None",
    code: bytes | None,
) -> FitResult | Failure:
    """In a worker. `code` holds the model's class, if that is the user's own."""
    import_recbole()
    from nlgcl_recbole.models.own_code import unpacked
    from nlgcl_recbole.pipeline.blending import fit_with_blend
    from nlgcl_recbole.pipeline.fit import attempt, fit

    global _is_warm
    try:
        if code:
            spec = replace(spec_of(unpacked(code)), checksum=settings[CODE_KEY])
            settings = {**settings, "model": spec}
        if not _is_warm:
            attempt(*_brief(resolve(settings), split), tests=False)
            _is_warm = True
        # A tested run is timed, so it prepares everything itself.
        graph = None if tests else shared_graph(split)
        way = fit_with_blend if settings["blend"] else fit
        return attempt(resolve(settings), split, way, tests=tests, graph=graph, probe=probe)
    except Exception as error:
        traceback.print_exc()
        return Failure(f"{type(error).__name__}: {error}")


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
