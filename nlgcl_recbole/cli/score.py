"""`nlgcl score`."""

from typing import Annotated, Any

from typer import Option

import nlgcl_recbole as nl
from nlgcl_recbole.cli import options


@options.taking(options.PAIRS)
def score(
    run: options.RunPath,
    pairs: Annotated[
        list[str], options.text("A table of users and items. It may be repeated.", metavar="PATH")
    ],
    unknown: Annotated[
        str, Option(help="What a pair with an unknown id gets: error or blank.")
    ] = "error",
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    threads: options.Threads = None,
    **table: Any,
) -> None:
    """Write the score of each given pair: user_id, item_id, score."""
    nl.load(run, threads=threads).score(
        pairs, unknown=unknown, out=out or "-", overwrite=overwrite, **options.given(**table)
    )
