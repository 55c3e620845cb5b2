"""`nlgcl export`."""

from pathlib import Path
from typing import Annotated

import nlgcl_recbole as nl
from nlgcl_recbole.cli import options


def export(
    run: options.RunPath,
    out: Annotated[Path, options.text("The folder to write.", metavar="DIR")],
    overwrite: options.Overwrite = False,
) -> None:
    """Write the ids and vectors of users and items, as Parquet and .npy."""
    nl.load(run).export(out, overwrite=overwrite)
    print(f"Exported to {out}")
