"""From defaults and the user's overrides to a `RunConfig`, before anything heavy is imported."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from nlgcl_recbole.errors import UserError, suggestion
from nlgcl_recbole.settings import properties, replaced
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.settings.model_spec import CODE_KEY, ModelSpec
from nlgcl_recbole.settings.rules import Rule, usual_values
from nlgcl_recbole.settings.schema import (
    K_CORE_KEYS,
    MERGED_KEYS,
    UNSUPPORTED_KEYS,
    DataSettings,
    RunSettings,
    TableSettings,
    TrainingSettings,
)
from nlgcl_recbole.settings.unused import unused_keys

# The user's settings, weakest first: config files, then flags or keywords.
Overrides = Sequence[Mapping[str, Any]]
# Among a hundred keys, some key is half like any word.
_LIKENESS_OF_A_TYPO = 0.75


def table_options(given: Mapping[str, Any]) -> TableSettings:
    _refuse_unknown(given, TableSettings.model_fields)
    return TableSettings.check(given)


def _refuse_unknown(given: Collection[str], known: Collection[str]) -> None:
    for key in given:
        if key not in known:
            raise UserError(f"Unknown setting {key}.{suggestion(key, known, _LIKENESS_OF_A_TYPO)}")


def _merged(base: Mapping[str, Any], override: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in override.items():
        if key in MERGED_KEYS and isinstance(value, dict) and isinstance(base.get(key), dict):
            value = base[key] | value
        merged[key] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return merged


def _given(overrides: Overrides) -> dict[str, Any]:
    """A shorthand outranks the keys that it stands for, but not those of a later override."""
    given: dict[str, Any] = {}
    for later in overrides:
        later = {"repeats" if key == "repeatable" else key: value for key, value in later.items()}
        parts = {key: value for key, value in later.items() if isinstance(value, dict)}
        if later.keys() & K_CORE_KEYS and (k := given.pop("min_interactions", None)) is not None:
            given |= dict.fromkeys(K_CORE_KEYS, f"[{k},inf)")
        if "order" in parts.get("eval_args", ()):
            given.pop("split", None)
        if {**given, **later}.get("RATING_FIELD", "rating") in parts.get("val_interval", ()):
            given.pop("min_rating", None)
        if later.get("split") in ("random", "time"):
            given.pop("split_at", None)
        if later.keys() & {"use_gpu", "gpu_id"}:
            given.pop("device", None)
        given = _merged(given, later)
    return given | ({} if given.get("device") is None else {"device": str(given["device"])})


def _is_stored(override: Mapping[str, Any]) -> bool:
    """A `best.yaml`, or the whole `config` of a run."""
    is_whole = override.keys() >= TrainingSettings.model_fields.keys()
    return is_whole or isinstance(override, properties.Winner)


def _ignored(config: RunConfig, overrides: Overrides) -> tuple[str, ...]:
    """Unused keys that the user gave neither the preset's value nor the one that turns them off."""
    latest = {key: o for o in overrides for key in unused_keys(config) if key in o}
    asked = {key: override[key] for key, override in latest.items() if not _is_stored(override)}
    if not asked:
        return ()
    values = config.changed(**asked).recorded()
    usual = [usual_values(config.spec.defaults(p)) for p in (config.run.preset, "paper")]
    return tuple(key for key in asked if all(values[key] != own.get(key) for own in usual))


def resolve_for(spec: ModelSpec, overrides: Overrides, others_keys: Collection[str]) -> RunConfig:
    """Later wins: defaults, preset, data set, overrides. `others_keys` are other models' own."""
    given, used, recboles = _given(overrides), spec.keys, properties.recbole_defaults()
    values = recboles | {"dataset": None} | spec.defaults(given.get("preset"))
    entry = properties.dataset_entry(str(given.get("dataset")))
    entry.pop("catalogue", None)
    values |= entry.pop("models", {}).get(spec.family, {}).get(values["preset"], {}) | entry
    if spec.own_class:
        values |= spec.class_defaults
        given.pop(CODE_KEY, None)

    known = used | {*values, "config_files"}
    replaced.refuse_keys(given.keys() - known)
    replaced.refuse_eval_args(given.get("eval_args"))
    for key, value in given.items():
        if key not in known and key in others_keys:
            own = ", ".join(spec.schema.model_fields)
            raise UserError(f"Unknown setting {key} for {spec.name}, whose own are {own}.")
        if key in UNSUPPORTED_KEYS and value != recboles[key]:
            raise UserError(f"{key} cannot be set: {UNSUPPORTED_KEYS[key]}.")
    _refuse_unknown(given, known)

    values = _merged(
        values, {key: given[key] for key in used - {"model", "preset"} if key in given}
    )
    rules = {key: rule for key, rule in values.items() if isinstance(rule, Rule)}
    implied = spec.schema.implied(usual_values(values), rules)
    values = usual_values(values) | implied
    config = RunConfig(
        spec,
        RunSettings.check(values),
        DataSettings.check(values).expanded(),
        TrainingSettings.check(values),
        spec.schema.check(values),
        rules={key: rule for key, rule in rules.items() if key not in implied},
        given=given,
        idle=tuple(key for key in given if key not in used and key not in UNSUPPORTED_KEYS),
    )
    checked = config.recorded()
    typed = {key: checked[key] for key in given if key in used}
    return replace(config, given=typed, ignored=_ignored(config, overrides))
