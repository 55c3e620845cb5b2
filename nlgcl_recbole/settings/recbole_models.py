"""Names and defaults of RecBole's and RecBole-GNN's own models, found without importing them."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, create_model

from nlgcl_recbole.errors import UserError, suggestion
from nlgcl_recbole.settings import properties
from nlgcl_recbole.settings.schema import COMMON_SETTINGS, Checked, Number, listed

HOSTS = ("recbole", "recbole_gnn")
# What stands in the place of a preset: the model's own defaults.
PRESET = "stock"
# Parts of our own training, which a stock trainer lacks.
IDLE_KEYS = {"smooth_start", "smooth_rounds", "average_decay", "backend"}


def is_recboles(model: str) -> bool:
    return ":" in model


def _folder(host: str) -> Path | None:
    spec = find_spec(host)
    places = list(spec.submodule_search_locations or []) if spec else []
    return Path(places[0]) if places else None


def names(host: str) -> list[str]:
    """A general recommender is a class in the file of its own name."""
    folder = _folder(host)
    files = sorted((folder / "model/general_recommender").glob("*.py")) if folder else []
    classes = (re.search(rf"^class ({f.stem})\(", f.read_text("utf-8"), re.I | re.M) for f in files)
    return [found[1] for found in classes if found]


def find(model: str) -> str:
    """The usual spelling of `host:Name`."""
    host, _, name = model.casefold().replace("-", "_").partition(":")
    if host not in HOSTS:
        raise UserError(f"Unknown model {model!r}: write recbole:NAME or recbole_gnn:NAME.")
    if not _folder(host):
        raise UserError(f"{model} needs a RecBole-GNN checkout on PYTHONPATH: see docs/recbole.md.")
    known = names(host)
    for option in known:
        if option.casefold() == name:
            return f"{host}:{option}"
    raise UserError(
        f"Unknown model {model!r}: the general recommenders of {host} are {', '.join(known)}."
        + suggestion(name, known)
    )


def _own_values(model: str) -> dict[str, Any]:
    """RecBole-GNN lays its file over RecBole's of the same name."""
    host, _, name = model.partition(":")
    overall = properties.recboles("overall")
    values = {key: overall[key] for key in ("require_pow", "eval_batch_size")}
    for folder in map(_folder, HOSTS[: HOSTS.index(host) + 1]):
        if folder and (file := folder / f"properties/model/{name}.yaml").exists():
            values |= properties.read_yaml(file)
    if host == "recbole_gnn":
        values["enable_sparse"] = False
    return {key: properties.with_numbers(value) for key, value in values.items()}


def defaults(model: str) -> dict[str, Any]:
    ours = properties.ours("upstream")
    return ours | _own_values(model) | {"train_batch_size": ours["train_batch_size"]}


def _type_of(default: Any) -> Any:
    if isinstance(default, list):
        return Annotated[list[int | float], BeforeValidator(listed)]
    if isinstance(default, bool | str):
        return type(default)
    if isinstance(default, int | float):
        return Annotated[float if isinstance(default, float) else int | float, Number]
    return str | None


@cache
def schema(model: str) -> type[Checked]:
    """Each of the model's keys takes a value of its default's type."""
    common = {key for shared in COMMON_SETTINGS for key in shared.model_fields}
    fields: dict[str, Any] = {
        key: (_type_of(value), ...)
        for key, value in _own_values(model).items()
        if key not in common
    }
    return create_model("UpstreamSettings", __base__=Checked, **fields)
