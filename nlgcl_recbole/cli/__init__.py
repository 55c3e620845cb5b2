"""The `nlgcl` command. Each verb's module parses, calls the API and prints."""

import gc
import sys
from collections.abc import Sequence

import typer

from nlgcl_recbole.cli import compare, evaluate, export, recommend, similar, study, train, tune
from nlgcl_recbole.cli.signals import signals_as_exceptions
from nlgcl_recbole.host.console import console
from nlgcl_recbole.host.errors import UserError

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
app.command()(recommend.recommend)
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
    try:
        with signals_as_exceptions():
            app(arguments, prog_name="nlgcl")
    except UserError as error:
        console.print(f"Error: {error}")
        sys.exit(2)
    finally:
        gc.freeze()
