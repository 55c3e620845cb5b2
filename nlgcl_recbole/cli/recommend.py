"""`nlgcl recommend`."""

from typing import Annotated, Any

from typer import Option

import nlgcl_recbole as nl
from nlgcl_recbole.cli import options
from nlgcl_recbole.cli.options import text, typed


@options.taking(options.TABLE)
def recommend(
    run: options.RunPath,
    k: options.K = 10,
    users: options.Asked = None,
    history: Annotated[
        list[str] | None,
        text("A table of new users' items, or newer items. It may be repeated.", metavar="PATH"),
    ] = None,
    candidates: Annotated[
        list[str] | None,
        text("A table of each user's own items to rank. It may be repeated.", metavar="PATH"),
    ] = None,
    exclude: options.Exclude = None,
    allow: options.Allow = None,
    deny: options.Deny = None,
    unknown: Annotated[str, Option(help="What an unknown user gets: error or popular.")] = "error",
    explain: Annotated[
        bool, Option("--explain", help="Add the signal and the user's items behind each row.")
    ] = False,
    ray: Annotated[
        str | None, text("Share the users among this Ray cluster.", metavar="ADDRESS")
    ] = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    threads: options.Threads = None,
    **table: Any,
) -> None:
    """Write each user's best items: user_id, item_id, rank, score."""
    nl.load(run).recommend(
        typed(users),
        k,
        exclude=exclude,
        history=history or None,
        candidates=candidates or None,
        allow=typed(allow),
        deny=typed(deny),
        unknown=unknown,
        explain=explain,
        ray=ray,
        threads=threads,
        out=out or "-",
        overwrite=overwrite,
        **options.given(**table),
    )
