"""The models of a comparison, and which of the user's settings each one takes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from nlgcl_recbole.errors import UserError
from nlgcl_recbole.models.ease import EASE
from nlgcl_recbole.models.registry import find, named_models, requested, resolve
from nlgcl_recbole.settings import properties
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.settings.model_spec import PROTOCOL_KEYS, ModelSpec
from nlgcl_recbole.settings.resolving import Overrides
from nlgcl_recbole.settings.schema import listed

# A name, `FILE.py:CLASS` or a class. `LABEL=MODEL`, or a dict, gives a model a label.
Model: TypeAlias = str | type | ModelSpec | Mapping[str, str | type]
Models: TypeAlias = Model | Sequence[Model]
# Fills in the settings that a preset derives from the data.
Settle = Callable[[RunConfig], RunConfig]


def labelled(models: Models) -> Iterator[tuple[str | None, Any]]:
    """Each model as it was given, after its label if it has one."""
    for model in listed(models):
        if isinstance(model, Mapping):
            yield from model.items()
        elif isinstance(model, str) and "=" in model:
            label, _, name = model.partition("=")
            yield label.strip(), name.strip()
        elif isinstance(model, str) and model.lower() == "all":
            yield from ((None, name) for name in named_models())
        elif model:
            yield None, model


def _folded(label: str) -> str:
    """A flag's hyphens become underscores."""
    return label.casefold().replace("-", "_")


def _checked(label: Any, spec: ModelSpec) -> str:
    # A spreadsheet would take a leading sign for a formula.
    is_text = isinstance(label, str) and label[:1].isalnum() and label.isprintable()
    if not is_text or {",", "="} & set(label):
        raise UserError(f"A label starts with a letter or digit, and has no , or =. Not {label!r}.")
    named = spec
    with suppress(UserError):
        named = find(label)
    if named.name != spec.name:
        raise UserError(f"{label} is another model's name, so it cannot label {spec.name}.")
    return label


def _specs(models: Models) -> dict[str, ModelSpec]:
    """By label. A model that is named twice in the same way, as in `all,SGL`, is one row."""
    rows: dict[str, tuple[str, ModelSpec]] = {}
    for given, model in labelled(models):
        spec = requested(model)
        label = spec.name if given is None else _checked(given, spec)
        _, first = rows.setdefault(_folded(label), (label, spec))
        if (first.name, first.checksum) != (spec.name, spec.checksum):
            raise UserError(f"Two models are called {label}. Give each a label, as LABEL=MODEL.")
    return dict(rows.values())


class ModelSet:
    """A key goes to each row whose model has it, and `LABEL.key` to that row alone."""

    def __init__(self, models: Models, overrides: Overrides) -> None:
        self.specs = _specs(models)
        if not self.specs:
            raise UserError("Name the models to compare, as in --models SGL,SimGCL.")
        self._known = {key for spec in self.specs.values() for key in spec.keys}
        self.overrides = {
            label: [self._for(label, override) for override in overrides] for label in self.specs
        }
        self.rows = [resolve(*own) for own in self.overrides.values()]
        # What a later sitting must keep. One model's own keys may change, as when it has failed.
        given = {k: v for override in overrides for k, v in override.items() if k != "model"}
        usual = properties.recboles("overall") | properties.ours("overall")
        self.kept = {k: v for k, v in given.items() if "." not in k and str(v) != str(usual.get(k))}

    def with_one_stopping_rule(self, settled: Settle) -> dict[str, Overrides]:
        """Each model's overrides. Where the models' own rules differ, all get the most generous."""
        # EASE has no rule of its own, and so must not change the others'.
        stepped = [row for row in self.rows if row.spec != EASE]
        own = [settled(row).training for row in stepped or self.rows]
        samples = [settings.valid_users or 0 for settings in own]
        rule = {
            "epochs": max(settings.epochs for settings in own),
            "stopping_step": max(settings.stopping_step for settings in own),
            "min_progress": min(settings.min_progress for settings in own),
            "grace_epochs": max(settings.grace for settings in own),
            "valid_users": max(samples) if all(samples) else None,
        }
        return {model: [*overrides, rule] for model, overrides in self.overrides.items()}

    def _for(self, label: str, override: Mapping[str, Any]) -> dict[str, Any]:
        spec, own = self.specs[label], {}
        general: dict[str, Any] = {"model": spec}
        for key, value in override.items():
            owner, _, name = key.rpartition(".")
            if owner and self._owner(owner, name) == label:
                own[name] = value
            # A key that no model has goes to all, and is refused or found idle there.
            elif not owner and key != "model" and (key in spec.keys or key not in self._known):
                general[key] = value
        # EASE's penalty is some million times a graph model's.
        if spec == EASE and any(other.is_ours for other in self.specs.values()):
            general.pop("reg_weight", None)
        # The authors' code has no baselines, so they run as published.
        if str(general.get("preset")).casefold() == "official" and "official" not in spec.presets:
            general["preset"] = "paper"
        taken = general | own
        return properties.Winner(taken) if isinstance(override, properties.Winner) else taken

    def _owner(self, name: str, key: str) -> str:
        owner = {_folded(label): label for label in self.specs}.get(_folded(name))
        with suppress(UserError):
            owner = owner or find(name).name
        if owner is None or owner not in self.specs:
            rows = ", ".join(self.specs)
            raise UserError(f"{name}.{key} names no model of this comparison, which has {rows}.")
        if key in PROTOCOL_KEYS:
            raise UserError(f"{key} is the same for every model: set it without `{name}.`")
        return owner
