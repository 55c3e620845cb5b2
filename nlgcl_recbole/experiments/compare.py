"""`compare`: several models on one split, under the same seeds and the same stopping rule."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nlgcl_recbole.errors import UserError
from nlgcl_recbole.experiments import spaces
from nlgcl_recbole.experiments.model_set import ModelSet
from nlgcl_recbole.pipeline import preflight
from nlgcl_recbole.settings.resolving import check, resolve
from nlgcl_recbole.settings.schema import ExperimentSettings

if TYPE_CHECKING:
    from nlgcl_recbole.experiments.runner import TrialRunner
    from nlgcl_recbole.reports.comparison import Comparison


def compare(
    data: preflight.Table = None,
    *,
    models: str | Sequence[str] = "NLGCL,SGL,SimGCL,NCL",
    seeds: int = 5,
    trials: int | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    ray: str | None = None,
    config_files: preflight.Files = None,
    **settings: Any,
) -> "Comparison":
    """Train and test each model under each seed and, with `out`, write the tables and the report.

    `trials` first gives each model that many trials on the validation pairs. A setting applies to
    every model that has it, and `SGL.ssl_tau` to one. The same call again resumes.
    """
    if "model" in settings:
        raise UserError("A comparison takes --models, not --model.")
    asked = {
        "seeds": seeds,
        "trials": trials,
        "workers": workers,
        "ray": ray,
        "overwrite": overwrite,
    }
    options = check(ExperimentSettings, asked)
    model_set = ModelSet(models, preflight.layers_of(data, config_files, settings))
    if options.trials:
        preflight.require_validation(model_set.shared)
    preflight.mention_idle(model_set.shared)

    from nlgcl_recbole.experiments.runner import open_runner

    with open_runner(
        "compare", data, model_set.shared, options, out, model_set.plan, model_set.rows
    ) as runner:
        from nlgcl_recbole.reports.comparison import Comparison

        rule = model_set.stopping_rule(runner.settled)
        ruled = {model: [*layers, rule] for model, layers in model_set.layers.items()}
        found = {m: _tuned(runner, layers, options.trials) for m, layers in ruled.items()}
        entries = runner.test(
            {m: (found[m] or {}, layers) for m, layers in ruled.items()}, options.seeds
        )
        tuned = {model for model, point in found.items() if point is not None}
        comparison = Comparison(entries, runner.described, options.trials, tuned)
        if out is not None:
            comparison.write(Path(out))
    return comparison


def _tuned(
    runner: "TrialRunner", layers: Sequence[Mapping[str, Any]], trials: int | None
) -> dict[str, Any] | None:
    """The best changes to the model's settings, or `None` if there was no search."""
    if not trials or not (space := spaces.everyday_space(resolve(*layers))):
        return None
    from nlgcl_recbole.experiments.search import Search

    best = Search(runner, layers, space, "bayes", trials).run(with_defaults=True)
    return best.point if best else None
