"""What `compare`, `tune` and `study` share: one split, the workers, and the stored trials."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nlgcl_recbole.console import console, progress_bar
from nlgcl_recbole.data import catalogue
from nlgcl_recbole.experiments.store import Store
from nlgcl_recbole.experiments.trial import MACHINE_KEYS, Outcome, Probe, Trial
from nlgcl_recbole.experiments.workers import Cluster, Processes, Workers, require_ray
from nlgcl_recbole.pipeline import preflight
from nlgcl_recbole.settings import rules
from nlgcl_recbole.settings.resolving import Settings, refuse_ignored, resolve
from nlgcl_recbole.settings.schema import DataSettings, ExperimentSettings

if TYPE_CHECKING:
    from nlgcl_recbole.reports.entries import Entry

Layers = Sequence[Mapping[str, Any]]
# For each name: the settings that set it apart, and the layers that they lie over.
Variants = dict[str, tuple[dict[str, Any], Layers]]


class TrialRunner:
    def __init__(
        self, source: catalogue.Source, settings: Settings, workers: Workers, store: Store | None
    ) -> None:
        from nlgcl_recbole.experiments.splits import Data

        values = settings.values
        self.workers, self.store, self.is_shown = workers, store, values["show_progress"]
        data = Data.for_any_model(values, source)
        split_seed = values["seed"] if values["split_seed"] is None else values["split_seed"]
        self.split, self.first_seed = data.split(), values["seed"]
        self.described = data.described(self.split)
        self._fixed = {key: values[key] for key in DataSettings.model_fields}
        self._fixed |= {"split_seed": split_seed, "threads": workers.place.threads}

    def settled(self, settings: Settings) -> dict[str, Any]:
        """Every value, with those that a preset derives from this split's training pairs."""
        values = settings.values | self._fixed | {"show_progress": False}
        if self.store and not self.store.derives_warm_up:
            values["warm_up_step"] = int(values["warm_up_step"])
        return values | rules.derive(values, *self.split.statistics)

    def run(self, trials: Sequence[Trial]) -> list[Outcome]:
        """In the order given. A stored trial is not run again, but a failed one is."""
        distinct = {trial.key: trial for trial in reversed(trials)}
        stored = {key: self.store and self.store.get(trial) for key, trial in distinct.items()}
        outcomes = {key: outcome for key, outcome in stored.items() if outcome}
        pending = [t for t in trials if t.key not in outcomes and distinct[t.key] is t]
        for key, outcome in outcomes.items():
            self._say(distinct[key], outcome, " (stored)")
        with progress_bar(self.is_shown) as bar:
            task = bar.add_task(
                pending[0].label if len(pending) == 1 else "training", total=len(pending)
            )
            for trial, outcome in self.workers.run(pending, self.split):
                outcomes[trial.key] = outcome
                if self.store and not outcome.error:
                    self.store.put(trial, outcome)
                self._say(trial, outcome)
                bar.advance(task)
        return [outcomes[trial.key] for trial in trials]

    def test(self, variants: Variants, seeds: int, probe: Probe | None = None) -> list["Entry"]:
        """Each variant under each seed."""
        from nlgcl_recbole.reports.entries import Entry

        trials = []
        for name, (point, layers) in variants.items():
            for seed in range(self.first_seed, self.first_seed + seeds):
                settings = resolve(*layers, point, {"seed": seed % 2**32})
                trials.append(
                    Trial(f"{name}, seed {seed}", self.settled(settings), True, probe, name)
                )
        return [
            Entry(t.group, t.settings, variants[t.group][0], outcome.facts, outcome.arrays)
            for t, outcome in zip(trials, self.run(trials), strict=True)
        ]

    def _say(self, trial: Trial, outcome: Outcome, ending: str = "") -> None:
        facts = outcome.facts
        if outcome.error:
            console.print(f"{trial.label}: failed. {outcome.error}")
        elif self.is_shown:
            console.print(
                f"{trial.label}: valid {trial.settings['valid_metric']} {facts['score']:.4f}, "
                f"best at epoch {facts['best_epoch']} of {facts['epochs']}, "
                f"{facts['seconds']:.1f} s{', capped' if facts['capped'] else ''}{ending}"
            )


@contextmanager
def open_runner(
    verb: str,
    data: preflight.Table,
    settings: Settings,
    options: ExperimentSettings,
    out: str | Path | None,
    plan: Mapping[str, Any],
    rows: Sequence[Settings],
) -> Iterator[TrialRunner]:
    """`plan` is what a later sitting in the same folder must keep, beside the data.

    `rows` are the kinds of trial to come. One of them must read each setting of a new experiment.
    """
    if options.ray:
        require_ray()
    store, values = None if out is None else Store(out, verb), settings.values
    begun = store.begun_with() if store and not options.overwrite else {}
    refuse_ignored(rows, excused=begun)
    with ExitStack() as stack:
        if store:
            stack.enter_context(store.claimed())
        source = preflight.source_of(data, settings)
        preflight.import_recbole()
        may_use_gpu = values["device"] != "cpu" and bool(values["device"] or values["use_gpu"])
        place = (
            Cluster(options.ray, options.workers, values["threads"], may_use_gpu)
            if options.ray
            else Processes(options.workers or 1, values["threads"])
        )
        runner = TrialRunner(source, settings, stack.enter_context(closing(Workers(place))), store)
        if store:
            kept = {key: value for key, value in plan.items() if key not in MACHINE_KEYS}
            where = {"data": runner.split.checksum, "path": runner.described["path"]}
            store.begin({"config": kept} | where, options.overwrite)
        yield runner
