"""The `nlgcl` command. Each verb's module parses, calls the API and prints."""

import errno
import gc
import io
import sys
from collections.abc import Sequence

import typer

from nlgcl_recbole import memory
from nlgcl_recbole.cli import (
    audience,
    compare,
    evaluate,
    export,
    recommend,
    score,
    similar,
    study,
    train,
    tune,
    update,
)
from nlgcl_recbole.cli.signals import signals_as_exceptions
from nlgcl_recbole.console import console
from nlgcl_recbole.errors import UserError

app = typer.Typer(
    help="Train NLGCL, a graph contrastive recommender, and recommend from it.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"token_normalize_func": lambda name: name.replace("-", "_")},
)
_TAKES_KEYS = {"allow_extra_args": True, "ignore_unknown_options": True}
app.command(context_settings=_TAKES_KEYS)(train.train)
app.command()(update.update)
app.command()(recommend.recommend)
app.command()(score.score)
app.command()(audience.audience)
app.command()(similar.similar)
app.command()(evaluate.evaluate)
app.command()(export.export)
app.command(context_settings=_TAKES_KEYS)(compare.compare)
app.command(context_settings=_TAKES_KEYS)(tune.tune)
app.command(context_settings=_TAKES_KEYS)(study.study)


def main(arguments: Sequence[str] | None = None) -> None:
    # Importing torch makes a million lasting objects, which the collector would scan again and
    # again, and once more at exit.
    gc.set_threshold(200_000)
    memory.keep_freed()
    try:
        with signals_as_exceptions(), memory.explained():
            try:
                app(arguments, prog_name="nlgcl")
            finally:
                sys.stdout.flush()
    except UserError as error:
        console.print(f"Error: {error}")
        sys.exit(2)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EPIPE):
            raise
        if error.errno != errno.EPIPE:
            target = error.filename or "the output"
            console.print(f"Error: Cannot write {target}: {error.strerror}.")
        # Python would try to write what is left once more, at exit.
        sys.stdout = io.StringIO()
        sys.exit(1 if error.errno == errno.EPIPE else 2)
    finally:
        gc.freeze()
