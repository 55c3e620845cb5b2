"""Writing a file whole or not at all, and a checked store of arrays."""

import errno
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from nlgcl_recbole.console import console
from nlgcl_recbole.data.pairs import checksum, json_array
from nlgcl_recbole.errors import UserError

_SCRATCH, LOCK = ".nlgcl-partial-", ".lock"
# How network file systems refuse `flock`. Some leak the kernel's own ENOTSUPP, which is 524.
_NO_LOCKS = {errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, 524}


@contextmanager
def replacing_all(*paths: Path, may_mix: bool = False) -> Iterator[list[Path]]:
    """Yields temporary names, which take the places of `paths` once all are safely on disk.

    The paths share a folder. A later file is never left beside an earlier one of another set; or,
    if they `may_mix`, no file is ever missing.
    """
    try:
        for path in paths:
            if path.exists() and not path.is_file():
                raise UserError(f"Cannot write {path}: it is not a regular file.")
        targets = [path.resolve() for path in paths]
        targets[0].parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=_SCRATCH, dir=targets[0].parent) as scratch:
            partials = [Path(scratch, path.name) for path in paths]
            (blank := Path(scratch, _SCRATCH)).touch()
            yield partials
            for partial, target in zip(partials, targets, strict=True):
                with partial.open("r+b") as file:
                    os.fsync(file.fileno())
                shutil.copymode(target if target.exists() else blank, partial)
            for target in () if may_mix else targets[1:]:
                target.unlink(missing_ok=True)
            for partial, target in zip(partials, targets, strict=True):
                partial.replace(target)
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot write {paths[0]}: {error}. What was there is unchanged.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    with replacing_all(path) as (partial,):
        yield partial


def locked(folder: Path) -> AbstractContextManager[Any]:
    """Hold a folder, which is made if need be. The system frees the lock if the process dies."""
    from filelock import FileLock, Timeout

    try:
        folder.mkdir(parents=True, exist_ok=True)
        # A soft lock would outlive a killed run, and bar its `--resume` on another machine.
        return FileLock(folder / LOCK, fallback_to_soft=False).acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another run is writing to {folder}. Choose another --out.") from None
    except OSError as error:
        if error.errno not in _NO_LOCKS or not folder.is_dir():
            raise UserError(f"Cannot write to {folder}: {error}") from None
    console.print(f"The file system of {folder} has no locks, so start no other run there.")
    return nullcontext()


def remove_leftovers(folder: Path) -> None:
    """Of writers that were killed."""
    for scratch in folder.glob(f"{_SCRATCH}*"):
        shutil.rmtree(scratch, ignore_errors=True)


def refuse_foreign(path: Path, kind: str, is_ours: Callable[[Path], bool]) -> None:
    """Stop unless `path` is new, empty, or known by its content for an earlier `kind`."""
    with suppress(OSError, ValueError, LookupError, EOFError, OverflowError, RuntimeError):
        if not os.path.isfile(path) or not path.stat().st_size or is_ours(path):  # noqa: PTH113
            return
    raise UserError(
        f"{path} is not an earlier {kind}, and would be lost. Choose another name, or add "
        "--overwrite."
    )


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(content, indent=2) + "\n")


def save_arrays(path: Path, arrays: Mapping[str, np.ndarray], metadata: Any) -> None:
    """`metadata` is plain data, stored as JSON in the array `facts`."""
    stored = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    stored["facts"] = json_array(metadata)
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
