"""Writing a file whole or not at all, and a checked store of arrays."""

import json
import os
import uuid
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from nlgcl_recbole.host.errors import UserError

PARTIAL = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary name, which takes the place of `path` once it is safely on disk."""
    if path.exists() and not path.is_file():
        raise UserError(f"Cannot write {path}: it is not a regular file.")
    target = path.resolve()
    partial = target.with_name(f".{uuid.uuid4().hex[:12]}{PARTIAL}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
        mode = (target if target.exists() else partial).stat().st_mode
        try:
            yield partial
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.chmod(mode)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot write {path}: {error}. What was there is unchanged.") from None


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(content, indent=2) + "\n")


def checksum(arrays: Mapping[str, np.ndarray]) -> str:
    total = 0
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"


def save_arrays(path: Path, arrays: Mapping[str, np.ndarray], facts: Any) -> None:
    """`facts` is plain data, stored as JSON in the array of that name."""
    stored = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    stored["facts"] = np.frombuffer(json.dumps(facts).encode(), np.uint8)
    save_file(stored, path, {"crc32": checksum(stored)})


def load_arrays(path: Path) -> tuple[dict[str, np.ndarray], Any]:
    """Raises `ValueError` if the file is not as it was written."""
    try:
        with safe_open(path, "numpy") as file:
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            expected = (file.metadata() or {}).get("crc32")
    except SafetensorError as error:
        raise ValueError(error) from None
    if checksum(arrays) != expected:
        raise ValueError("its checksum does not match")
    return arrays, json.loads(arrays.pop("facts").tobytes())
