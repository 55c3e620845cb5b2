"""The end of a report: all that is needed to repeat an experiment."""

import platform
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import NamedTuple

from nlgcl_recbole.reports.entries import Entry
from nlgcl_recbole.reports.tables import Table
from nlgcl_recbole.version import __version__

_LIBRARIES = "recbole", "torch", "torch-geometric", "triton", "numba", "numpy", "scipy", "hyperopt"


class Origin(NamedTuple):
    command: str
    # That of the split.
    checksum: str


def appendix(origin: Origin, rows: Mapping[str, Entry]) -> list[Table]:
    """`rows` has each row's first run."""
    facts = [["Command", origin.command], ["Checksum of the data's split", origin.checksum]]
    facts += [["nlgcl-recbole", __version__], ["Python", platform.python_version()]]
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            facts.append([library, version(library)])
    versions = (
        "These versions wrote this report. A stored run, or one on a cluster, may have had others."
    )
    used = [e.config.recorded() if e.error else e.result.config for e in rows.values()]
    keys = dict.fromkeys(key for own in used for key, value in own.items() if value is not None)
    settings = [[key, *(str(own.get(key, "")) for own in used)] for key in keys]
    note = "These are of each row's first seed. A setting that is None in every row is left out."
    return [
        Table("Appendix: the command, the data and the versions", ["", "Value"], facts, [versions]),
        Table("Appendix: each row's settings", ["Setting", *rows], settings, [note]),
    ]
