"""`nlgcl recommend`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import nlgcl_recbole as nl
from nlgcl_recbole.cli import options
from nlgcl_recbole.cli.options import text


def recommend(
    run: options.RunPath,
    k: options.K = 10,
    users: Annotated[
        str | None, text("ID,ID or a file of ids; or else all.", metavar="IDS")
    ] = None,
    history: Annotated[
        Path | None, text("A table of new users' items, or newer items.", metavar="FILE")
    ] = None,
    exclude: Annotated[str, Option(help="Pairs to leave out: all, train or none.")] = "all",
    allow: options.Allow = None,
    deny: options.Deny = None,
    unknown: Annotated[str, Option(help="What an unknown user gets: error or popular.")] = "error",
    out: options.Out = None,
    threads: options.Threads = None,
    user_col: options.UserCol = None,
    item_col: options.ItemCol = None,
    rating_col: options.RatingCol = None,
    label_col: options.LabelCol = None,
    min_rating: options.MinRating = None,
    encoding: options.Encoding = None,
    field_separator: options.Separator = None,
) -> None:
    """Write each user's best items: user_id, item_id, rank, score."""
    nl.load(run, threads=threads).recommend(
        users,
        k,
        exclude=exclude,
        history=history,
        allow=",".join(allow) if allow else None,
        deny=",".join(deny) if deny else None,
        unknown=unknown,
        out=out or "-",
        **options.table_options(locals()),
    )
