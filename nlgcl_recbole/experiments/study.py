"""`study`: each of the paper's questions as a set of variants, trained and tested alike."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nlgcl_recbole.errors import Conflict, UserError, suggestion
from nlgcl_recbole.experiments.model_set import ModelSet, Settle
from nlgcl_recbole.pipeline import preflight
from nlgcl_recbole.settings import properties
from nlgcl_recbole.settings.resolving import check, model_name, resolve, resolve_variant
from nlgcl_recbole.settings.schema import ExperimentSettings

if TYPE_CHECKING:
    from nlgcl_recbole.experiments.runner import Layers, Variants
    from nlgcl_recbole.reports.studies import Study


def study(
    name: str,
    data: preflight.Table = None,
    *,
    models: str | Sequence[str] | None = None,
    seeds: int = 1,
    out: str | Path | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    ray: str | None = None,
    config_files: preflight.Files = None,
    **settings: Any,
) -> "Study":
    """Run a study of `properties/studies.yaml` and, with `out`, write its CSV, figures and report.

    `models` is for `uniformity` and `sparsity`. The same call again resumes.
    """
    options = check(
        ExperimentSettings, {"seeds": seeds, "workers": workers, "ray": ray, "overwrite": overwrite}
    )
    layers = preflight.layers_of(data, config_files, settings)
    design = _design(name, settings)
    is_other = "model" in settings or any(
        model_name(x.get("model", "NLGCL")) != "NLGCL" for x in layers
    )
    if is_other or (models and "models" not in design):
        raise UserError("Only uniformity and sparsity take other models than NLGCL, with --models.")
    model_set = ModelSet(models or design.get("models", "NLGCL"), [design.get("base", {}), *layers])
    planned = _variants(design, model_set, lambda settings: settings.values)[0]
    rows = [resolve_variant(own, point) for point, own in planned.values()]
    preflight.mention_idle(model_set.shared)

    from nlgcl_recbole.experiments import probes
    from nlgcl_recbole.experiments.runner import open_runner

    with open_runner(
        f"study {name}", data, model_set.shared, options, out, model_set.plan, rows
    ) as runner:
        from nlgcl_recbole.reports.studies import Study

        probe = getattr(probes, design["probe"]) if "probe" in design else None
        variants, omitted = _variants(design, model_set, runner.settled)
        entries = runner.test(variants, options.seeds, probe)
        found = Study(name, design, entries, runner.described, omitted)
        if out is not None:
            found.write(Path(out))
    return found


def _design(name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    designs = properties.ours("studies")
    if not isinstance(name, str) or name not in designs:
        raise UserError(
            f"Unknown study {name!r}: the choices are {', '.join(designs)}."
            + suggestion(str(name), designs)
        )
    design = designs[name]
    if "grid" in design:
        (down, rows), (across, columns) = design["grid"].items()
        points = [{down: row, across: column} for row in rows for column in columns]
        design["variants"] = {", ".join(f"{k}={v}" for k, v in p.items()): p for p in points}
    groups = design.get("variants", design.get("parts", {})).values()
    varied = [key for keys in groups for key in keys if key not in design.get("free", ())]
    preflight.refuse_varied(varied, settings, f"The study {name}")
    return design


def _variants(
    design: Mapping[str, Any], model_set: ModelSet, settled: Settle
) -> tuple["Variants", dict[str, str]]:
    """Also those that the settings rule out, each with the reason."""
    if "models" in design:
        rule = model_set.stopping_rule(settled)
        return {model: ({}, [*layers, rule]) for model, layers in model_set.layers.items()}, {}
    layers = model_set.layers["NLGCL"]
    variants: Variants = {}
    points = _recipe(design["parts"], layers, settled) if "parts" in design else design["variants"]
    omitted = {}
    for label, point in points.items():
        try:
            resolve(*layers, point)
            variants[label] = point, layers
        except Conflict as conflict:
            omitted[label] = str(conflict).removeprefix("Bad settings: ")
    return variants, omitted


def _recipe(parts: Mapping[str, list[str]], layers: "Layers", settled: Settle) -> dict[str, Any]:
    """From `fast`, each part in turn gets `paper`'s values; from another preset, `fast`'s."""
    own = resolve(*layers).values
    preset = own["preset"]
    word, other = ("without", "paper") if preset == "fast" else ("with", "fast")
    values = settled(resolve({"preset": other, "dataset": own["dataset"]}))
    return {preset: {}} | {
        f"{word} {part}": {k: values[k] for k in keys} for part, keys in parts.items()
    }
