"""`compare`: several models on one split, under the same seeds and the same stopping rule."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nlgcl_recbole.experiments import request, spaces
from nlgcl_recbole.experiments.lineup import Lineup
from nlgcl_recbole.host.errors import UserError
from nlgcl_recbole.host.schema import LabSettings
from nlgcl_recbole.host.settings import check, resolve

if TYPE_CHECKING:
    from nlgcl_recbole.experiments.lab import Lab
    from nlgcl_recbole.reports.comparison import Comparison


def compare(
    data: request.Table = None,
    *,
    models: str | Sequence[str] = "NLGCL,SGL,SimGCL,NCL",
    seeds: int = 5,
    trials: int | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    ray: str | None = None,
    config_files: request.Files = None,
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
    options = check(LabSettings, asked)
    lineup = Lineup(models, request.layers_of(data, config_files, settings))
    if options.trials:
        request.require_validation(lineup.shared)
    request.mention_idle(lineup.shared)

    from nlgcl_recbole.experiments.lab import open_lab

    with open_lab("compare", data, lineup.shared, options, out, lineup.plan, lineup.rows) as lab:
        from nlgcl_recbole.reports.comparison import Comparison

        rule = lineup.stopping_rule(lab.settled)
        ruled = {model: [*layers, rule] for model, layers in lineup.layers.items()}
        found = {m: _tuned(lab, layers, options.trials) for m, layers in ruled.items()}
        entries = lab.test(
            {m: (found[m] or {}, layers) for m, layers in ruled.items()}, options.seeds
        )
        tuned = {model for model, point in found.items() if point is not None}
        comparison = Comparison(entries, lab.described, options.trials, tuned)
        if out is not None:
            comparison.write(Path(out))
    return comparison


def _tuned(
    lab: "Lab", layers: Sequence[Mapping[str, Any]], trials: int | None
) -> dict[str, Any] | None:
    """The best changes to the model's settings, or `None` if there was no search."""
    if not trials or not (space := spaces.everyday_space(resolve(*layers))):
        return None
    from nlgcl_recbole.experiments.search import Search

    best = Search(lab, layers, space, "bayes", trials).run(with_defaults=True)
    return best.point if best else None
