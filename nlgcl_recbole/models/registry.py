"""The models by name. Each file in `properties/model/` registers one, and no model is imported."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pkgutil import resolve_name
from typing import Any

from nlgcl_recbole.errors import UserError, suggestion
from nlgcl_recbole.settings import properties, recbole_models
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.settings.model_spec import ModelSpec, declared_schema
from nlgcl_recbole.settings.resolving import Overrides, resolve_for

# The model that trains where none is named, and that comparisons and studies are about.
DEFAULT: str = properties.ours("overall")["model"]
# The order of the paper's table. Further baselines follow these, and the default comes last.
_ORDER = "BPR NGCF LightGCN IMPGCN LayerGCN SGL NCL SimGCL XSimGCL LightGCL DCCF BIGCF"


def _spec(name: str) -> ModelSpec:
    values = properties.ours(f"model/{name}")
    module = values.pop("module", f"{__package__}.baselines.{name.lower()}")
    presets = values.pop("presets", {"paper": {}, "fast": {}})
    schema, types, at_most = (values.pop(key, {}) for key in ("schema", "types", "at_most"))
    values = {key: properties.with_numbers(value) for key, value in values.items()}
    schema = (
        resolve_name(schema) if schema else declared_schema(name, __name__, values, types, at_most)
    )
    return ModelSpec(name, module, schema, values, presets)


@cache
def our_models() -> Mapping[str, ModelSpec]:
    baselines = [name for name in properties.names("model") if name != DEFAULT]
    return {name: _spec(name) for name in (*dict.fromkeys(_ORDER.split() + baselines), DEFAULT)}


def find(model: Any) -> ModelSpec:
    """One of ours, or `recbole:NAME` or `recbole_gnn:NAME`, in any case."""
    name, ours = str(getattr(model, "__name__", model)).strip(), our_models()
    if ":" in name:
        return recbole_models.find(name)
    for option, spec in ours.items():
        if option.casefold() == name.casefold().replace("-", ""):
            return spec
    alike = [n for n in recbole_models.names("recbole") if n.casefold() == name.casefold()]
    hint = f" Did you mean recbole:{alike[0]}?" if alike else suggestion(name, ours)
    raise UserError(
        f"Unknown model {name!r}: the choices are {', '.join(ours)}, recbole:NAME and "
        f"recbole_gnn:NAME.{hint}"
    )


def spec_of(model: type) -> ModelSpec:
    """That of the nearest registered class among the model's ancestors."""
    specs = {(spec.module, name): spec for name, spec in our_models().items()}
    return next(specs[key] for c in model.__mro__ if (key := (c.__module__, c.__name__)) in specs)


def resolve(*overrides: Mapping[str, Any]) -> RunConfig:
    """The settings of the model that the overrides name."""
    named = [override["model"] for override in overrides if "model" in override]
    others_keys = {key for spec in our_models().values() for key in spec.schema.model_fields}
    return resolve_for(find([DEFAULT, *named][-1]), overrides, others_keys)


def resolve_variant(overrides: Overrides, point: Mapping[str, Any]) -> RunConfig:
    """`point` is a study's or a search's own, so none of its keys counts as ignored."""
    config = resolve(*overrides, point)
    return replace(config, ignored=tuple(key for key in config.ignored if key not in point))


def __getattr__(name: str) -> Any:
    """pickle finds a schema here, by its model's name."""
    if name.startswith("_") or name not in our_models():
        raise AttributeError(name)
    return our_models()[name].schema
