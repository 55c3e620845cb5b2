"""`nlgcl compare`."""

from typing import Annotated, Any

import typer

import nlgcl_recbole as nl
from nlgcl_recbole.cli import options
from nlgcl_recbole.cli.keys import arguments_of
from nlgcl_recbole.cli.options import text
from nlgcl_recbole.errors import UserError


@options.taking(options.EXPERIMENT)
def compare(
    context: typer.Context,
    dataset: options.Dataset = None,
    data: options.Data = None,
    models: Annotated[
        str | None, text("Such as NLGCL,plain=NLGCL,recbole:NCL,FILE.py:CLASS; or all of ours.")
    ] = None,
    seeds: Annotated[int | None, text("Runs of each model; 5 by default.", metavar="N")] = None,
    trials: Annotated[int | None, text("First tune each model for N trials.", metavar="N")] = None,
    **_: Any,
) -> None:
    """Compare models on one split, and write the tables and a report. Run it again to resume.

    A setting, --KEY VALUE, goes to every model that has it, and --SGL.ssl_tau 0.2 to the row
    with that name or label. Models are tested alone; --blend tests each with its blend.
    See docs/comparing.md.
    """
    arguments = arguments_of(context)
    comparison = nl.compare(**arguments)
    print(comparison, f"Saved in {arguments['out']}", sep="\n\n")
    if not comparison.ended:
        raise UserError("Every model failed.")
