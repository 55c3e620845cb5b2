"""`nlgcl audience`."""

from typing import Any

import nlgcl_recbole as nl
from nlgcl_recbole.cli import options


@options.taking(options.ID_LIST)
def audience(
    run: options.RunPath,
    items: options.Asked = None,
    k: options.K = 10,
    exclude: options.Exclude = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    threads: options.Threads = None,
    **table: Any,
) -> None:
    """Write each item's likeliest users: item_id, user_id, rank, score."""
    nl.load(run, threads=threads).audience(
        options.typed(items),
        k,
        exclude=exclude,
        out=out or "-",
        overwrite=overwrite,
        **options.given(**table),
    )
