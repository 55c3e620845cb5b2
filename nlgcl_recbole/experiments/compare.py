"""`compare`: several models on one split, under the same seeds and the same stopping rule."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from nlgcl_recbole.errors import UserError
from nlgcl_recbole.experiments.command_line import command_line
from nlgcl_recbole.experiments.model_set import Models, ModelSet
from nlgcl_recbole.models.registry import DEFAULT, resolve
from nlgcl_recbole.pipeline import preflight, spaces
from nlgcl_recbole.settings.resolving import Overrides
from nlgcl_recbole.settings.schema import ExperimentSettings

if TYPE_CHECKING:
    from nlgcl_recbole.experiments.runner import TrialRunner
    from nlgcl_recbole.reports.comparison import Comparison


def compare(
    data: preflight.Table = None,
    *,
    models: Models = f"{DEFAULT},SGL,SimGCL,NCL",
    seeds: int = 5,
    trials: int | None = None,
    blend: bool | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    ray: str | None = None,
    config_files: preflight.Files = None,
    **settings: Any,
) -> "Comparison":
    """Train and test each model under each seed and, with `out`, write the tables and the report.

    `trials` first gives each model that many trials on the validation pairs. Models are tested
    alone, or with `blend` as `train` would serve them. A setting applies to every model that has
    it, and `SGL.ssl_tau` to one. A model may be a class of your own, and with a label, as in
    `plain=NLGCL`, may appear again. The same call again resumes.
    """
    if "model" in settings:
        raise UserError("A comparison takes --models, not --model.")
    asked: dict[str, Any] = {"seeds": seeds, "trials": trials, "workers": workers, "ray": ray}
    options = ExperimentSettings.check(asked | {"overwrite": overwrite})
    settings |= {} if blend is None else {"blend": blend}
    model_set = ModelSet(models, preflight.overrides_of(data, config_files, settings))
    # A preset's own `blend` is for `train`. One folder may hold runs of both kinds.
    blends = model_set.rows[0].given.get("blend", False)
    kept = {key: value for key, value in model_set.kept.items() if key != "blend"}
    if options.trials:
        preflight.require_validation(model_set.rows[0])

    from nlgcl_recbole.experiments.runner import open_runner

    with open_runner("compare", data, model_set.rows, options, out, kept) as runner:
        from nlgcl_recbole.reports.appendix import Origin
        from nlgcl_recbole.reports.comparison import Comparison

        ruled = model_set.with_one_stopping_rule(runner.settled)
        found = {model: _tuned(runner, model, own, options.trials) for model, own in ruled.items()}
        variants = {model: (found[model][0], own) for model, own in ruled.items()}
        entries = runner.test(variants, options.seeds, blend=blends)
        tuned = {model: count for model, (_, count) in found.items()}
        comparison = Comparison(entries, runner.data, runner.references(), options.trials, tuned)
        if out is not None:
            asked |= {"models": models, "config_files": config_files, "out": out}
            command = command_line("compare", data, asked, settings)
            comparison.write(Path(out), Origin(command, runner.checksum))
    return comparison


def _tuned(
    runner: "TrialRunner", label: str, overrides: Overrides, trials: int | None
) -> tuple[spaces.Point, int]:
    """The best changes to the model's settings, and the number of trials that it took."""
    if not trials or not (space := runner.usual_space(resolve(*overrides))):
        return {}, 0
    from nlgcl_recbole.experiments.search import Search

    search = Search(runner, overrides, space, "bayes", label)
    best = search.run(trials, with_defaults=True)
    return best.point if best else {}, len(search.entries)
