"""`nlgcl similar`."""

from typing import Annotated

import nlgcl_recbole as nl
from nlgcl_recbole.cli import options
from nlgcl_recbole.cli.options import text


def similar(
    run: options.RunPath,
    items: Annotated[
        str | None, text("ID,ID or a file of ids; or else all.", metavar="IDS")
    ] = None,
    k: options.K = 10,
    allow: options.Allow = None,
    deny: options.Deny = None,
    out: options.Out = None,
    threads: options.Threads = None,
) -> None:
    """Write each item's nearest items: item_id, similar_item_id, rank, score."""
    nl.load(run, threads=threads).similar(
        items,
        k,
        allow=",".join(allow) if allow else None,
        deny=",".join(deny) if deny else None,
        out=out or "-",
    )
