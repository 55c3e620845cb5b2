"""`study`: each of the paper's questions as a set of variants, trained and tested alike."""

from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nlgcl_recbole.errors import Conflict, UserError, suggestion
from nlgcl_recbole.experiments.command_line import command_line
from nlgcl_recbole.experiments.model_set import Models, ModelSet, Settle
from nlgcl_recbole.models.registry import DEFAULT, find, resolve, resolve_variant
from nlgcl_recbole.pipeline import preflight
from nlgcl_recbole.settings import properties
from nlgcl_recbole.settings.resolving import Overrides
from nlgcl_recbole.settings.schema import ExperimentSettings, StudyDesign

if TYPE_CHECKING:
    from nlgcl_recbole.experiments.runner import Variants
    from nlgcl_recbole.reports.studies import Study


def study(
    name: str,
    data: preflight.Table = None,
    *,
    models: Models | None = None,
    seeds: int = 1,
    out: str | Path | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    ray: str | None = None,
    config_files: preflight.Files = None,
    **settings: Any,
) -> "Study":
    """Run a study of `properties/studies.yaml` and, with `out`, write its CSV, figures and report.

    `models` is for `uniformity` and `sparsity`. `model` puts a subclass of your own in the place
    of NLGCL. The same call again resumes.
    """
    asked: dict[str, Any] = {"seeds": seeds, "workers": workers, "ray": ray}
    options = ExperimentSettings.check(asked | {"overwrite": overwrite})
    overrides, design = preflight.overrides_of(data, config_files, settings), _design(name)
    changes = (design.parts or _points(design)).values()
    varied = (key for keys in changes for key in keys if key not in design.free)
    preflight.refuse_varied(varied, settings, f"The study {name}")
    if models and "model" in settings:
        raise UserError("Give --model or --models, not both.")
    main = find(
        [DEFAULT, *(override["model"] for override in overrides if "model" in override)][-1]
    )
    is_other = main.family != DEFAULT and not (main.own_class and design.models)
    if is_other or (models and not design.models):
        raise UserError(
            f"Only uniformity and sparsity take other models than {DEFAULT} and its subclasses, "
            "with --models."
        )
    usual = [main if model == DEFAULT else model for model in design.models or [DEFAULT]]
    model_set = ModelSet(models or usual, [design.base, *overrides])
    planned = _variants(design, model_set, lambda config: config)[0]
    rows = [resolve_variant(own, point) for point, own in planned.values()] or model_set.rows

    from nlgcl_recbole.experiments.runner import open_runner

    with open_runner(f"study {name}", data, rows, options, out, model_set.kept) as runner:
        from nlgcl_recbole.experiments import probes
        from nlgcl_recbole.reports.appendix import Origin
        from nlgcl_recbole.reports.studies import Study

        variants, omitted = _variants(design, model_set, runner.settled)
        probe = getattr(probes, design.probe) if design.probe else None
        entries = runner.test(variants, options.seeds, probe)
        found = Study(name, design, entries, runner.data, runner.references(), omitted)
        if out is not None:
            asked |= {"models": models, "config_files": config_files, "out": out}
            command = command_line(f"study {name}", data, asked, settings)
            found.write(Path(out), Origin(command, runner.checksum))
    return found


def _design(name: str) -> StudyDesign:
    designs = properties.ours("studies")
    if not isinstance(name, str) or name not in designs:
        raise UserError(
            f"Unknown study {name!r}: the choices are {', '.join(designs)}."
            + suggestion(str(name), designs)
        )
    return StudyDesign(**designs[name])


def _points(design: StudyDesign) -> dict[str, dict[str, Any]]:
    grid = (dict(zip(design.grid, row, strict=True)) for row in product(*design.grid.values()))
    labelled = {", ".join(f"{k}={v}" for k, v in point.items()): point for point in grid}
    return labelled if design.grid else design.variants


def _variants(
    design: StudyDesign, model_set: ModelSet, settled: Settle
) -> tuple["Variants", dict[str, str]]:
    """Also those that the settings rule out, each with the reason."""
    if design.models:
        return {m: ({}, own) for m, own in model_set.with_one_stopping_rule(settled).items()}, {}
    (overrides,), variants, omitted = model_set.overrides.values(), {}, {}
    points = _recipe(design.parts, overrides, settled) if design.parts else _points(design)
    for label, point in points.items():
        try:
            resolve(*overrides, point)
            variants[label] = point, overrides
        except Conflict as conflict:
            omitted[label] = str(conflict).removeprefix("Bad settings: ")
    return variants, omitted


def _recipe(
    parts: Mapping[str, list[str]], overrides: Overrides, settled: Settle
) -> dict[str, dict[str, Any]]:
    """From `fast`, each part in turn gets `paper`'s values; from another preset, `fast`'s."""
    own = resolve(*overrides)
    word, other = ("without", "paper") if own.run.preset == "fast" else ("with", "fast")
    under_other = resolve({"model": own.spec, "preset": other, "dataset": own.data.dataset})
    values = settled(under_other).recorded()
    changed = {f"{word} {part}": {key: values[key] for key in keys} for part, keys in parts.items()}
    return {own.run.preset: {}, **changed}
