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
    exclude: Annotated[
        str | None,
        text(
            "Pairs to leave out: all, train or none. The default is all, or none after --repeats."
        ),
    ] = None,
    allow: options.Allow = None,
    deny: options.Deny = None,
    unknown: Annotated[str, Option(help="What an unknown user gets: error or popular.")] = "error",
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    threads: options.Threads = None,
    **table: Any,
) -> None:
    """Write each user's best items: user_id, item_id, rank, score."""
    nl.load(run, threads=threads).recommend(
        typed(users),
        k,
        exclude=exclude,
        history=history or None,
        allow=typed(allow),
        deny=typed(deny),
        unknown=unknown,
        out=out or "-",
        overwrite=overwrite,
        **options.given(**table),
    )
