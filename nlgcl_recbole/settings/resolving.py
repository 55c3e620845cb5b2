"""Layers of settings, merged and checked before anything heavy is imported."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pydantic import ValidationError

from nlgcl_recbole.errors import Conflict, UserError, suggestion
from nlgcl_recbole.settings import properties, recbole_models, replaced, rules
from nlgcl_recbole.settings.model_schemas import MODEL_SETTINGS
from nlgcl_recbole.settings.schema import (
    COMMON_SETTINGS,
    UNSUPPORTED_KEYS,
    Checked,
    TableSettings,
    TrainingSettings,
)
from nlgcl_recbole.settings.unused import unused_keys

S = TypeVar("S", bound=Checked)

# A part of one of these leaves its other parts as they were.
_MERGED_KEYS = ("eval_args", "train_neg_sample_args")
K_CORE_KEYS = ("user_inter_num_interval", "item_inter_num_interval")
# Among a hundred keys, some key is half like any word.
_LIKENESS_OF_A_TYPO = 0.75


@dataclass
class Settings:
    values: dict[str, Any]
    # What the user set, in a config file or directly.
    given: dict[str, Any]
    # Given keys that only RecBole's own entry points use.
    idle: list[str]
    # Keys that this form, learner or preset does not read, each with the reason.
    unused: dict[str, str]
    # Those of them that the user has changed. Settings that we stored are not the user's.
    ignored: list[str]

    def reads(self, key: str) -> bool:
        return key in keys_of(self.values["model"]) and key not in self.unused


def refuse_ignored(runs: Sequence[Settings], excused: Collection[str] = ()) -> None:
    """A changed setting that these runs share must bear on one of them."""
    for run in runs:
        for key in run.ignored:
            is_read = any(key in other.given and other.reads(key) for other in runs)
            if not is_read and key not in excused:
                raise UserError(f"{key} would have no effect: {run.unused[key]}.")


def _preset_name(name: Any) -> str:
    known = properties.names("preset")
    if str(name).casefold() not in known:
        raise UserError(f"Unknown preset {name!r}: the choices are {', '.join(known)}.")
    return str(name).casefold()


def model_name(model: Any) -> str:
    """The usual spelling of one of our models, or of `recbole:NAME` or `recbole_gnn:NAME`."""
    name = str(getattr(model, "__name__", model)).strip()
    if recbole_models.is_recboles(name):
        return recbole_models.find(name)
    for option in MODEL_SETTINGS:
        if option.casefold() == name.casefold().replace("-", ""):
            return option
    stock = {option.casefold(): option for option in recbole_models.names("recbole")}.get(
        name.casefold()
    )
    hint = f" Did you mean recbole:{stock}?" if stock else suggestion(name, MODEL_SETTINGS)
    raise UserError(
        f"Unknown model {name!r}: the choices are {', '.join(MODEL_SETTINGS)}, recbole:NAME and "
        f"recbole_gnn:NAME.{hint}"
    )


def presets_of(model: str) -> list[str]:
    return (
        []
        if recbole_models.is_recboles(model)
        else list(properties.ours(f"model/{model}")["presets"])
    )


def model_defaults(model: str, preset: str | None) -> dict[str, Any]:
    """Our defaults for a model under a preset, without RecBole's overall ones."""
    overall = properties.ours("overall") | {"model": model}
    if preset != recbole_models.PRESET or not recbole_models.is_recboles(model):
        preset = _preset_name(preset or overall["preset"])
    if recbole_models.is_recboles(model):
        return overall | recbole_models.defaults(model)
    own, recipe = properties.ours(f"model/{model}"), properties.ours(f"preset/{preset}")
    if preset not in own["presets"]:
        raise UserError(f"{model} has no preset {preset}: choose {' or '.join(own['presets'])}.")
    values, laws = overall | {"preset": preset}, recipe.pop("laws", {})
    for layer in (recipe, own, own.pop("presets")[preset] or {}):
        for key, rule in layer.pop("rules", {}).items():
            layer[key] = rules.provisional(laws.get(rule.get("law"), {}) | rule)
        values |= layer
    return values


def _schemas(model: str) -> tuple[type[Checked], ...]:
    own = (
        recbole_models.schema(model) if recbole_models.is_recboles(model) else MODEL_SETTINGS[model]
    )
    return *COMMON_SETTINGS, own


def keys_of(model: str) -> set[str]:
    """The settings that bear on a run of this model."""
    keys = {key for schema in _schemas(model) for key in schema.model_fields}
    return keys - recbole_models.IDLE_KEYS if recbole_models.is_recboles(model) else keys


def check(schema: type[S], values: Mapping[str, Any]) -> S:
    """Validate the keys that `schema` knows."""
    try:
        return schema.model_validate({k: values[k] for k in schema.model_fields if k in values})
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].removeprefix("Value error, ")
        if not first["loc"]:
            raise Conflict(f"Bad settings: {reason}.") from None
        key, *inner = first["loc"]
        part = f"{inner[0]}: " if inner and key in (*_MERGED_KEYS, "clip_grad_norm") else ""
        raise UserError(f"Bad value {values.get(str(key))!r} for {key}: {part}{reason}.") from None


def table_options(given: Mapping[str, Any]) -> TableSettings:
    _refuse_unknown(given, set(TableSettings.model_fields))
    return check(TableSettings, given)


def _refuse_unknown(given: Mapping[str, Any], known: set[str]) -> None:
    for key in given:
        if key not in known:
            raise UserError(f"Unknown setting {key}.{suggestion(key, known, _LIKENESS_OF_A_TYPO)}")


def _merge(base: dict[str, Any], layer: Mapping[str, Any]) -> None:
    for key, value in layer.items():
        if key in _MERGED_KEYS and isinstance(value, dict) and isinstance(base.get(key), dict):
            value = base[key] | value
        base[key] = os.fspath(value) if isinstance(value, os.PathLike) else value


def _retire_shorthands(given: dict[str, Any], layer: Mapping[str, Any]) -> None:
    """A shorthand outranks the keys that it stands for, but not those of a later layer."""

    def sets(key: str, part: str) -> bool:
        return isinstance(layer.get(key), dict) and part in layer[key]

    if layer.keys() & K_CORE_KEYS and (k := given.pop("min_interactions", None)) is not None:
        given |= dict.fromkeys(K_CORE_KEYS, f"[{k},inf)")
    if sets("eval_args", "order"):
        given.pop("split", None)
    if sets("val_interval", (given | dict(layer)).get("RATING_FIELD", "rating")):
        given.pop("min_rating", None)
    if layer.keys() & {"use_gpu", "gpu_id"}:
        given.pop("device", None)


def _is_stored(layer: Mapping[str, Any]) -> bool:
    """A `best.yaml`, or the whole `config` of a run."""
    whole = (key for key, field in TrainingSettings.model_fields.items() if field.is_required())
    return isinstance(layer, properties.Winner) or all(key in layer for key in whole)


def _changed(
    keys: Mapping[str, Any], layers: Sequence[Mapping[str, Any]], values: Mapping[str, Any]
) -> list[str]:
    """The `keys` that the user gave neither the preset's value nor the one that turns them off."""
    latest = {key: layer for layer in layers for key in keys if key in layer}
    asked = [key for key, layer in latest.items() if not _is_stored(layer)]
    if not asked:
        return []
    usual = [model_defaults(values["model"], preset) for preset in (values["preset"], "paper")]
    return [key for key in asked if all(values[key] != own.get(key) for own in usual)]


def resolve(*layers: Mapping[str, Any]) -> Settings:
    """Later wins: defaults, preset, data set, then each of the user's `layers`."""
    given: dict[str, Any] = {}
    for layer in layers:
        _retire_shorthands(given, layer)
        _merge(given, layer)
    if given.get("device") is not None:
        given["device"] = str(given["device"])

    model = model_name(given.get("model", properties.ours("overall")["model"]))
    stock = properties.recboles("overall") | properties.recboles("dataset/sample")
    # RecBole-GNN's one key: the authors' files may hold it.
    stock["enable_sparse"] = None
    values = stock | {"dataset": None} | model_defaults(model, given.get("preset"))
    entry = properties.dataset_entry(str(given.get("dataset")))
    entry.pop("catalogue", None)
    # A data set's presets hold what the paper chose for NLGCL, which says nothing of a baseline.
    presets = entry.pop("presets", {})
    values |= (presets.get(values["preset"], {}) if model == "NLGCL" else {}) | entry

    used = keys_of(model)
    known = used | {*values, "config_files"}
    replaced.refuse_keys(given.keys() - known)
    replaced.refuse_eval_args(given.get("eval_args"))
    for key in given.keys() - known:
        if any(key in schema.model_fields for schema in MODEL_SETTINGS.values()):
            own = ", ".join(_schemas(model)[-1].model_fields)
            raise UserError(f"Unknown setting {key} for {model}, whose own are {own}.")
    _refuse_unknown(given, known)
    for key, value in given.items():
        if key in UNSUPPORTED_KEYS and value != stock[key]:
            raise UserError(f"{key} cannot be set: {UNSUPPORTED_KEYS[key]}.")
    _merge(values, {key: given[key] for key in used - {"model", "preset"} if key in given})

    groups, depth = str(values.get("nl_groups")), values.get("n_layers")
    if isinstance(depth, rules.ProvisionalInt) and groups.isdigit() and int(groups) > depth:
        values["n_layers"] = int(groups)

    provisional = {k: v for k, v in values.items() if isinstance(v, rules.Provisional)}
    for schema in _schemas(model):
        values |= check(schema, values).model_dump()
    idle = [key for key in given if key not in used and key not in UNSUPPORTED_KEYS]
    plain = {key: values[key] for key in given if key in used}
    unused = unused_keys(values, given)
    dropped = {key: given[key] for key in idle if key in unused}
    typed = check(TrainingSettings, values | dropped).model_dump(include=set(dropped))
    ignored = _changed(unused, layers, values | typed)
    return Settings(values | provisional, plain, idle, unused, ignored)


def resolve_variant(layers: Sequence[Mapping[str, Any]], point: Mapping[str, Any]) -> Settings:
    """`point` is a study's or a search's own, so none of its keys counts as ignored."""
    settings = resolve(*layers, point)
    return replace(settings, ignored=[key for key in settings.ignored if key not in point])


def recorded(values: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that bear on a run, as plain data that `resolve` accepts."""
    schemas, values = _schemas(values["model"]), {**values, "device": str(values["device"])}
    return {key: value for s in schemas for key, value in check(s, values).model_dump().items()}
