"""Finding a data set's files, and fetching those in RecBole's list."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nlgcl_recbole.host import properties
from nlgcl_recbole.host.errors import UserError, suggestion
from nlgcl_recbole.host.schema import DataSettings

BUNDLED = "ml-100k"
# Sets in RecBole's list that are for click-rate or session models.
_NOT_GENERAL = r"adult|avazu|criteo|phishing-website|.*-session"
_COMPRESSED = r"(\.(gz|bz2|xz))?"


@dataclass
class Source:
    """One table; or train and test; or train, valid and test. A table is a path or a DataFrame."""

    name: str
    tables: list[Any]
    # What `--data` named.
    path: Path | None = None


def entry(name: str) -> dict[str, Any]:
    return properties.dataset_entry(name).get("catalogue", {})


def _matching(folder: Path, pattern: str) -> Path | None:
    found = sorted(
        path
        for path in folder.iterdir()
        if re.fullmatch(pattern + _COMPRESSED, path.name, re.IGNORECASE) and path.name[0] != "."
    )
    if len(found) > 1:
        raise UserError(f"{folder} holds both {found[0].name} and {found[1].name}; keep one.")
    return found[0] if found else None


def _given_split(folder: Path, parts: Sequence[str] | None) -> list[Path]:
    names = parts or ("train", "valid", "test")
    files = {part: _matching(folder, rf"(.*\.)?{re.escape(part)}\.inter") for part in names}
    missing = [part for part, file in files.items() if not file and (parts or part != "valid")]
    if missing and (parts or any(files.values())):
        raise UserError(f"{folder} holds part of a split, but no *.{missing[0]}.inter.")
    if not parts and not missing and not files["valid"]:
        files["valid"] = _matching(folder, r"(.*\.)?(val|dev|validation)\.inter")
    return [file for name in names if (file := files[name])]


def _files_in(
    folder: Path, name: str, parts: Sequence[str] | None, *, split_first: bool
) -> list[Path]:
    if not folder.is_dir():
        return []
    whole = None if parts or split_first else _matching(folder, rf"{re.escape(name)}\.inter")
    if not whole and (split := _given_split(folder, parts)):
        return split
    whole = (
        whole or _matching(folder, r".*\.inter") or _matching(folder, rf"{re.escape(name)}\.csv")
    )
    return [whole] if whole else []


def from_path(path: Path, settings: DataSettings) -> Source:
    if path.is_file():
        return Source(path.name.split(".")[0] or "data", [path], path)
    if not path.is_dir():
        near = (str(p) for p in path.parent.iterdir()) if path.parent.is_dir() else ()
        raise UserError(f"There is no file or folder {path}.{suggestion(str(path), near)}")
    name = path.resolve().name
    files = _files_in(path, name, settings.benchmark_filename, split_first=True)
    if not files:
        raise UserError(
            f"{path} holds no *.train.inter and *.test.inter, and no single *.inter. "
            "To read one table, give its own path."
        )
    return Source(name, files, path)


def from_name(name: str, settings: DataSettings, show_progress: bool) -> Source:
    """Files that are already there are never downloaded again."""
    folder, parts = Path(settings.data_path) / name, settings.benchmark_filename
    files = _files_in(folder, name, parts, split_first=False)
    if not files and (alias := entry(name).get("listed_as")):
        files = _files_in(folder.with_name(alias), alias, parts, split_first=False)
    if not files and name == BUNDLED and not settings.download_url:
        folder = properties.recbole_folder() / "dataset_example" / name
    elif not files:
        fetch(name, folder, settings.download_url, show_progress)
    return Source(name, files or _files_in(folder, name, parts, split_first=False))


def fetch(name: str, folder: Path, url: str | None, show_progress: bool) -> None:
    listed = {key.lower(): address for key, address in properties.recboles("dataset/url").items()}
    known = entry(name)
    url = url or listed.get(known.get("listed_as", name.lower()))
    if not url and "by_hand" in known:
        file, source = known["by_hand"]["file"], known["by_hand"]["source"]
        raise UserError(
            f"{name} cannot be downloaded for you. Get {file} from {source}, and put it at "
            f"{folder / file}. An atomic file at {folder / name}.inter works too."
        )
    if not url:
        hint = suggestion(name, [*listed, *properties.names("dataset")])
        raise UserError(
            f"There is no {folder / name}.inter, and {name!r} is not in RecBole's list of data "
            f"sets.{hint} For a file of your own, use --data."
        )
    if re.fullmatch(_NOT_GENERAL, name.lower()):
        raise UserError(f"{name} is for click-rate or session models: it is no user-item graph.")
    from nlgcl_recbole.data.download import download

    download(url, folder, name, show_progress)
