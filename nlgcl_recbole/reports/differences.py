"""How a row of a table differs from its published model, as its settings show."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from nlgcl_recbole.models.registry import resolve
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.settings.model_spec import PROTOCOL_KEYS
from nlgcl_recbole.settings.unused import reads

# Parts that a published model lacks. Any other setting is shown as `key=value`.
_PARTS = {
    "fitted_mix": "a layer mix fitted on validation pairs",
    "item_exponent": "an item exponent of {}",
    "nl_focus": "a focus of {}",
    "cl_focus": "a focus of {}",
    "adam_beta1": "a momentum of {}",
    "smooth_start": "a smooth start of {}",
    "average_decay": "a weight average with decay {}",
    "nl_form": "the {} form of the contrast",
    "cl_candidates": "a contrast over {} sampled candidates",
}
FAST_WAS_TUNED = (
    "The defaults of the preset fast were chosen on the validation pairs of our own benchmarks, "
    "and NLGCL's with more runs than the baselines'."
)


class _Authors(NamedTuple):
    """Where a model's authors differ from our preset `paper`."""

    settings: Mapping[str, Any]
    remark: str


_AUTHORS = {
    "DCCF": _Authors({"embedding_size": 32}, "DCCF's authors use a width of 32."),
    "LightGCL": _Authors(
        {"contrast_negatives": True, "lambda1": 0.2, "temp": 0.2, "lambda2": 1e-7},
        "LightGCL's authors also contrast the negative items, with lambda1 0.2, tau 0.2 and "
        "lambda2 1e-7.",
    ),
    "BIGCF": _Authors({"eval_noise": True}, "BIGCF's authors evaluate with noise."),
}


def changes(config: RunConfig) -> list[str]:
    """A phrase for each difference. What every row shares, such as early stopping, is left out."""
    spec, values = config.spec, config.recorded()
    usual = resolve({"model": spec.family, "preset": "paper", "dataset": config.data.dataset})
    published = usual.recorded() | dict(_AUTHORS.get(spec.family, _Authors({}, "")).settings)
    if not spec.is_ours:
        # We give RecBole's models another batch than its own.
        del published["train_batch_size"]
    idle = {"smooth_rounds": not values["smooth_start"]}
    # Without a published warm-up, this only delays early stopping.
    idle["warm_up_step"] = not published["warm_up_step"]
    changed = [
        key
        for key in (*vars(config.model), *vars(config.training))
        if values[key] != published.get(key) and reads(config, key)
        if key not in PROTOCOL_KEYS and not idle.get(key)
    ]
    parts = [_PARTS[key].format(values[key]) for key in _PARTS if key in changed]
    has_contrast = "cl_candidates" in values or values.get("cl_reg")
    if spec.is_ours and has_contrast and config.run.precision == "bfloat16":
        parts.append("a contrast that multiplies in bfloat16")
    code = [f"the code of the class {spec.own_class.__name__}"] if spec.own_class else []
    return [*code, *parts, *(f"{key}={values[key]}" for key in changed if key not in _PARTS)]


def described(config: RunConfig) -> str:
    """Whole sentences, to follow a row's label."""
    spec, values, found = config.spec, config.recorded(), changes(config)
    model = "its library's defaults" if ":" in spec.name else f"the published {spec.family}"
    said = f"differs from {model} by {', '.join(found)}." if found else f"follows {model}."
    authors = _AUTHORS.get(spec.family)
    if authors and any(values[key] != value for key, value in authors.settings.items()):
        return f"{said} {authors.remark}"
    return said
