"""What `compare`, `tune` and `study` share: one split, the workers, and the stored trials."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nlgcl_recbole.compat.startup import import_recbole
from nlgcl_recbole.console import console, progress_bar
from nlgcl_recbole.experiments.trial import Trial, import_libraries
from nlgcl_recbole.models.registry import resolve
from nlgcl_recbole.pipeline import preflight
from nlgcl_recbole.pipeline.spaces import Space, everyday_space
from nlgcl_recbole.reports.entries import Entry
from nlgcl_recbole.settings import arguments
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.settings.resolving import Overrides
from nlgcl_recbole.settings.schema import ExperimentSettings, sign_of
from nlgcl_recbole.settings.unused import refuse_ignored
from nlgcl_recbole.store import migrations
from nlgcl_recbole.store.experiment_folder import ExperimentFolder
from nlgcl_recbole.store.plan import MACHINE_KEYS, Plan
from nlgcl_recbole.store.result import Failure, FitResult, Reference
from nlgcl_recbole.workers.cluster import Cluster, require_ray
from nlgcl_recbole.workers.pool import Pool, Shared, Task
from nlgcl_recbole.workers.processes import Processes

if TYPE_CHECKING:
    from nlgcl_recbole.pipeline.fit import Probe
    from nlgcl_recbole.pipeline.prepare import Prepared

# For each name: the settings that set it apart, and the overrides that they lie over.
Variants = Mapping[str, tuple[Mapping[str, Any], Overrides]]


class TrialRunner:
    def __init__(
        self,
        data: "Prepared",
        pool: Pool,
        folder: ExperimentFolder | None,
        legacy: Plan | None,
    ) -> None:
        """`legacy` is the plan of an experiment that release 0.2 began."""
        self.config, self.pool, self.folder, self._legacy = data.config, pool, folder, legacy
        self.data, self._statistics = data.summary, data.split.train.statistics
        self._shared, self.checksum = Shared(data.split), data.split.checksum
        # Whether to hold on to the best untested trial's scorer, so that `test` need not train it.
        self.keeps_best = False
        self._best: tuple[tuple[float, int], str, FitResult] | None = None
        self._n_trials = 0

    def settled(self, config: RunConfig) -> RunConfig:
        """With the experiment's data, and the settings that a preset derives from it."""
        run = self.config.run
        shared = {"split_seed": run.seed if run.split_seed is None else run.split_seed}
        shared |= {"threads": self.pool.threads, "show_progress": False, "blend": False}
        config = migrations.trial_as_begun(config, self._legacy.config) if self._legacy else config
        return config.changed(**self.config.data.model_dump() | shared).settled(self._statistics)

    def usual_space(self, config: RunConfig) -> Space:
        space = everyday_space(config)
        return migrations.space_as_begun(config.run.model, space) if self._legacy else space

    def unlike_defaults(self, config: RunConfig) -> dict[str, Any]:
        """The parts that this experiment leaves out of a model, though nobody set them."""
        return migrations.parts_as_begun(config) if self._legacy else {}

    def run(self, trials: Sequence[Trial]) -> list[Entry]:
        """In the order given. A stored trial is not run again, but a failed one is."""
        outcomes: dict[str, FitResult | Failure] = {}
        pending: dict[str, Trial] = {}
        for trial in trials:
            if stored := self.folder and self.folder.get(trial.digest):
                outcomes[trial.digest] = stored
                self._say(trial, stored, " (stored)")
            else:
                pending.setdefault(trial.digest, trial)
        todo = list(pending.values())
        with progress_bar(self.config.run.show_progress) as bar:
            line = bar.add_task(todo[0].label if len(todo) == 1 else "training", total=len(todo))
            for place, outcome in self.pool.run(list(map(self._task, todo)), self._shared):
                trial = todo[place]
                if isinstance(outcome, FitResult) and outcome.scorer:
                    self._keep_if_best(trial, outcome, self._n_trials + place)
                    outcome = replace(outcome, scorer=None)
                outcomes[trial.digest] = outcome
                if self.folder and isinstance(outcome, FitResult):
                    self.folder.put(trial.digest, outcome)
                self._say(trial, outcome)
                bar.advance(line)
        self._n_trials += len(todo)
        return [Entry(t.group, t.config, t.point, outcomes[t.digest]) for t in trials]

    def _task(self, trial: Trial) -> Task:
        if not trial.group:
            return trial.task(self.keeps_best)
        _, digest, trained = self._best or (None, None, None)
        return trial.task(trained=trained if digest == replace(trial, group="").digest else None)

    def _keep_if_best(self, trial: Trial, result: FitResult, number: int) -> None:
        """Of equals, a search chooses the earliest."""
        merit = sign_of(trial.config.training.valid_metric) * result.score, -number
        if not self._best or merit > self._best[0]:
            self._best = merit, trial.digest, result

    def test(
        self, variants: Variants, seeds: int, probe: "Probe | None" = None, blend: bool = False
    ) -> list[Entry]:
        """Each variant under each seed, alone or with its `blend`."""
        trials, first = [], self.config.run.seed
        for name, (point, overrides) in variants.items():
            for seed in range(first, first + seeds):
                config = self.settled(resolve(*overrides, point, {"seed": seed % 2**32}))
                config = config.changed(blend=blend)
                trials.append(Trial(f"{name}, seed {seed}", config, point, name, probe))
        return self.run(trials)

    def references(self) -> dict[str, Reference]:
        """They are quick and need no training, so they take no worker and are not stored."""
        from nlgcl_recbole.ops.numba.runtime import all_cores
        from nlgcl_recbole.pipeline.blending import tested_references

        threads = self.config.run.threads or all_cores()
        return tested_references(self.config, self._shared.opened(), threads)

    def _say(self, trial: Trial, outcome: FitResult | Failure, ending: str = "") -> None:
        if isinstance(outcome, Failure):
            console.print(f"{trial.label}: failed. {outcome.error}")
        elif self.config.run.show_progress:
            console.print(
                f"{trial.label}: valid {trial.config.training.valid_metric} {outcome.score:.4f}, "
                f"best at epoch {outcome.best_epoch} of {outcome.epochs}, "
                f"{outcome.seconds:.1f} s{', capped' if outcome.capped else ''}{ending}"
            )


@contextmanager
def open_runner(
    verb: str,
    data: preflight.Table,
    rows: Sequence[RunConfig],
    options: ExperimentSettings,
    out: str | Path | None,
    kept: Mapping[str, Any],
) -> Iterator[TrialRunner]:
    """`kept` is what a later sitting in the same folder must repeat, beside the data.

    `rows` are the kinds of trial to come, and the first says what they share. One of them must read
    each setting of a new experiment.
    """
    if options.ray:
        require_ray()
    folder = None if out is None else ExperimentFolder(arguments.path("out", out), verb)
    earlier = folder.read_plan() if folder else None
    begun = None if options.overwrite else earlier
    refuse_ignored(rows, excused=begun.config if begun else ())
    with ExitStack() as stack:
        if folder:
            stack.enter_context(folder.held())
        source, config = preflight.locate(data, rows[0])
        preflight.mention_idle(config)
        if config.given.get("blend") and verb != "compare":
            console.print("Trials judge each model alone, so blend has no effect here.")
        run, is_legacy = config.run, bool(begun and begun.is_legacy)
        may_use_gpu = run.device != "cpu" and bool(run.device or run.use_gpu)
        pool = (
            Cluster(options.ray, options.workers, run.threads, may_use_gpu)
            if options.ray
            else Processes(options.workers or 1, run.threads, import_libraries)
        )
        stack.enter_context(closing(pool))
        import_recbole()
        from nlgcl_recbole.pipeline.prepare import prepare

        prepared = prepare(source, config, begun)
        if folder:
            kept = {key: value for key, value in kept.items() if key not in MACHINE_KEYS}
            plan = Plan(
                kept,
                prepared.split.checksum,
                prepared.summary["path"],
                is_legacy,
                prepared.config.data.split,
            )
            folder.begin(plan, options.overwrite)
        runner = TrialRunner(prepared, pool, folder, begun if is_legacy else None)
        del prepared
        yield runner
