"""`nlgcl similar`."""

from typing import Annotated, Any

import nlgcl_recbole as nl
from nlgcl_recbole.cli import options
from nlgcl_recbole.cli.options import text, typed
from nlgcl_recbole.errors import UserError


@options.taking(options.PAIRS)
def similar(
    run: options.RunPath,
    items: options.Asked = None,
    users: Annotated[
        options.Texts,
        text("List the nearest users of these: ID,ID or a file of ids.", metavar="IDS"),
    ] = None,
    k: options.K = 10,
    allow: options.Allow = None,
    deny: options.Deny = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    threads: options.Threads = None,
    **table: Any,
) -> None:
    """Write each item's nearest items: item_id, similar_item_id, rank, score. Or each user's."""
    if users and (items or allow or deny):
        raise UserError("--users lists users, so it does not go with --items, --allow or --deny.")
    loaded = nl.load(run, threads=threads)
    shared: dict[str, Any] = options.given(out=out or "-", overwrite=overwrite, **table)
    if users:
        loaded.similar_users(typed(users), k, **shared)
    else:
        loaded.similar(typed(items), k, allow=typed(allow), deny=typed(deny), **shared)
