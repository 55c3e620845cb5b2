"""`nlgcl similar`."""

from typing import Any

import nlgcl_recbole as nl
from nlgcl_recbole.cli import options
from nlgcl_recbole.cli.options import typed


@options.taking(options.ID_LIST)
def similar(
    run: options.RunPath,
    items: options.Asked = None,
    k: options.K = 10,
    allow: options.Allow = None,
    deny: options.Deny = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    threads: options.Threads = None,
    **table: Any,
) -> None:
    """Write each item's nearest items: item_id, similar_item_id, rank, score."""
    nl.load(run, threads=threads).similar(
        typed(items),
        k,
        allow=typed(allow),
        deny=typed(deny),
        out=out or "-",
        overwrite=overwrite,
        **options.given(**table),
    )
