"""`nlgcl tune`."""

from typing import Annotated, Any

import typer

import nlgcl_recbole as nl
from nlgcl_recbole.cli import options
from nlgcl_recbole.cli.keys import arguments_of
from nlgcl_recbole.cli.options import text

_SPACES = "A .hyper file, or NLGCL-paper for the paper's grid."


@options.taking(options.EXPERIMENT)
def tune(
    context: typer.Context,
    dataset: options.Dataset = None,
    data: options.Data = None,
    model: options.Model = None,
    params_file: Annotated[str | None, text(_SPACES, "--params_file", metavar="FILE")] = None,
    algo: Annotated[str | None, text("exhaustive, random or bayes.")] = None,
    trials: Annotated[
        int | None, text("Trials of random or bayes; 20 by default.", metavar="N")
    ] = None,
    **_: Any,
) -> None:
    """Search a model's settings on validation data, and test the winner. Run it again to resume.

    Any other setting is --KEY VALUE, as in train. See docs/tuning.md.
    """
    arguments = arguments_of(context)
    print(nl.tune(**arguments), f"Saved in {arguments['out']}", sep="\n\n")
