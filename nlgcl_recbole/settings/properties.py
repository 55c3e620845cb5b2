"""The YAML files of defaults: ours and RecBole's."""

import re
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml

from nlgcl_recbole.errors import UserError

# The keys that `best.yaml` begins with.
WINNER_KEYS = "model", "preset", "seed", "threads"


class Winner(dict[str, Any]):
    """The settings in a `best.yaml`."""


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except (OSError, yaml.YAMLError) as error:
        raise UserError(f"Cannot read the settings in {path}: {error}") from None
    if not isinstance(content, dict | None):
        raise UserError(f"{path} must hold lines of `key: value`.")
    values = {str(key): value for key, value in (content or {}).items()}
    return Winner(values) if tuple(values)[: len(WINNER_KEYS)] == WINNER_KEYS else values


def with_numbers(value: Any) -> Any:
    """YAML 1.1 takes `1e-5` for text."""
    if isinstance(value, list):
        return [with_numbers(part) for part in value]
    is_number = isinstance(value, str) and re.fullmatch(r"[-+]?[\d.]*\d\.?[eE][-+]?\d+", value)
    return float(value) if is_number else value


def our_folder() -> Path:
    """`properties/` is inside an installed package, and beside it in a checkout."""
    package = Path(str(files("nlgcl_recbole")))
    inside = package / "properties"
    return inside if inside.is_dir() else package.parent / "properties"


def recbole_folder() -> Path:
    """Found without importing RecBole."""
    spec = find_spec("recbole")
    assert spec and spec.origin, "RecBole is a dependency"
    return Path(spec.origin).parent


def ours(name: str) -> dict[str, Any]:
    return read_yaml(our_folder() / f"{name}.yaml")


def recboles(name: str) -> dict[str, Any]:
    return read_yaml(recbole_folder() / "properties" / f"{name}.yaml")


def recbole_defaults() -> dict[str, Any]:
    """With RecBole-GNN's one key, which the authors' files may hold."""
    return recboles("overall") | recboles("dataset/sample") | {"enable_sparse": None}


def shared_defaults() -> dict[str, Any]:
    return recbole_defaults() | ours("overall")


def names(kind: str) -> list[str]:
    """The models, presets or data sets that have a file."""
    return sorted(path.stem for path in (our_folder() / kind).glob("*.yaml"))


def dataset_entry(name: str) -> dict[str, Any]:
    return ours(f"dataset/{name.lower()}") if name.lower() in names("dataset") else {}
