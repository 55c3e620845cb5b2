"""Finding a data set's files, and fetching those in RecBole's list."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nlgcl_recbole.data.readers import sources
from nlgcl_recbole.data.readers.sources import PART_WORDS, STDIN, Tables
from nlgcl_recbole.errors import UserError, suggestion
from nlgcl_recbole.settings import properties
from nlgcl_recbole.settings.schema import DataSettings

BUNDLED = "ml-100k"
# Sets in RecBole's list that are for click-rate or session models.
_NOT_GENERAL = r"adult|avazu|criteo|phishing-website|.*-session"
_COMPRESSED = r"(\.(gz|bz2|xz))?"
# What follows `test` in the name of one fold, as in `test_1.csv`.
_FOLD = re.compile(r"[-_. ]?(fold)?[-_]?\d\d?\.", re.IGNORECASE)


@dataclass
class Source:
    """One table; or train and test; or train, valid and test. Each is a source, or a list."""

    name: str
    tables: list[Tables]
    # What `--data` named, where that can be read again.
    paths: list[Path] = field(default_factory=list)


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


def _part_in(path: Path, words: str) -> re.Match[str] | None:
    """The last place where a path holds one of the words by itself."""
    return re.match(rf"(?i)(.*[^a-z]|)(?:{words})(?:set|data)?(?![a-z])(.*)", path.as_posix())


def _given_split(folder: Path, parts: Sequence[str] | None) -> list[Tables]:
    """Files or folders such as `train.csv`, `NAME.valid.tsv` and `test/`, in any format."""
    words = {part: re.escape(part) for part in parts} if parts else PART_WORDS
    found: dict[str, dict[Path, re.Match[str]]] = {part: {} for part in words}
    # RecBole's own names leave no doubt, whatever lies beside them.
    pattern = rf"(?i)(.*\.)?({'|'.join(words.values())})\.inter{_COMPRESSED}"
    atomic = [file for file in folder.glob("[!.]*") if re.fullmatch(pattern, file.name)]
    for file in (tables := sorted(atomic) or sources.files_in(folder)):
        named = {p: m for p, w in words.items() if (m := _part_in(file.relative_to(folder), w))}
        if named:
            part = max(named, key=lambda part: named[part].start(2))
            found[part][file] = named[part]
    # Beside other tables, `train.csv` is a part of something. Alone, it is the table.
    is_alone = len(found["train"]) in (0, len(tables)) and sum(map(bool, found.values())) < 2
    if is_alone and not (parts or atomic):
        return []
    for part, files in found.items():
        if not files and (parts or part != "valid"):
            raise UserError(
                f"{folder} holds part of a split, but no file for {part}. To read files as one "
                "table, name them with --data or a glob."
            )
        # A part may come in numbered pieces. Folds, copies and lists of negatives are no pieces.
        kinds = {(m[1], re.sub(r"\d[-\da-f]*|(?<=/)[^.]*", "", m[2])): f for f, m in files.items()}
        if len(kinds) > 1:
            first, second, *_ = (file.relative_to(folder) for file in kinds.values())
            raise UserError(f"{folder} holds both {first} and {second}; keep one.")
    tests = list(found.values())[-1]
    folds = [file for file, name in tests.items() if _FOLD.match(name[2])]
    if len(folds) > 1:
        raise UserError(
            f"{folds[0]} and {folds[1].name} may be of different folds; keep one. If they are "
            "pieces of one split, move them into folders named train and test."
        )
    return [list(files) for files in found.values() if files]


def _files_in(folder: Path, name: str, parts: Sequence[str] | None) -> list[Tables]:
    if not folder.is_dir():
        return []
    stem = re.escape(name)
    whole = None if parts else _matching(folder, rf"{stem}\.inter")
    if not whole and (split := _given_split(folder, parts)):
        return split
    whole = whole or _matching(folder, r".*\.inter") or _matching(folder, rf"{stem}\.csv")
    return [whole] if whole else []


def from_data(data: Tables, settings: DataSettings) -> Source:
    """A tuple is a given split, and so is a folder that holds one. Anything else is one table."""
    if isinstance(data, tuple):
        return Source("data", _split_of(data))
    given = sources.table_sources(data)
    first = given[0]
    if not all(isinstance(s, Path) and s != STDIN and (s.is_file() or s.is_dir()) for s in given):
        return Source("data", [given])
    if len(given) > 1 or not first.is_dir():
        return Source(first.name.split(".")[0] or "data", [given], given)
    name = first.resolve().name
    if split := _given_split(first, settings.benchmark_filename):
        return Source(name, split, given)
    # RecBole's folders hold other files beside the interactions.
    atomic = [file for file in sources.files_in(first) if sources.suffix_of(file.name) == ".inter"]
    return Source(name, [atomic[0] if len(atomic) == 1 else first], given)


def _split_of(given: tuple[Tables, ...]) -> list[Tables]:
    parts = [sources.table_sources(part) for part in given]
    first = parts[0][0] if parts else None
    # A tuple of paths is as likely meant as a list, unless the first is named as the training part.
    is_doubtful = isinstance(first, Path) and not _part_in(first, PART_WORDS["train"])
    if len(parts) not in (2, 3) or is_doubtful:
        raise UserError(
            "A tuple is a given split: (train, test) or (train, valid, test), where a first path "
            "has train in its name. To read several tables as one, give a list."
        )
    return parts


def from_name(name: str, settings: DataSettings, show_progress: bool) -> Source:
    """Files that are already there are never downloaded again."""
    folder, parts = Path(settings.data_path) / name, settings.benchmark_filename
    files = _files_in(folder, name, parts)
    if not files and name == BUNDLED and not settings.download_url:
        folder = properties.recbole_folder() / "dataset_example" / name
    elif not files:
        fetch(name, folder, settings.download_url, show_progress)
    return Source(name, files or _files_in(folder, name, parts))


def fetch(name: str, folder: Path, url: str | None, show_progress: bool) -> None:
    listed = {key.lower(): address for key, address in properties.recboles("dataset/url").items()}
    known = entry(name)
    url = url or listed.get(name.lower())
    if not url and "by_hand" in known:
        file, source = known["by_hand"]["file"], known["by_hand"]["source"]
        also = "" if file.endswith(".inter") else f" An atomic file, {name}.inter, works too."
        raise UserError(
            f"{name} cannot be downloaded for you. Get {file} from {source}, and put it at "
            f"{folder / file}.{also}"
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
