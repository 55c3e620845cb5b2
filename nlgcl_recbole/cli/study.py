"""`nlgcl study`."""

from typing import Annotated, Any

import typer

import nlgcl_recbole as nl
from nlgcl_recbole.cli import options
from nlgcl_recbole.cli.keys import arguments_of
from nlgcl_recbole.cli.options import text
from nlgcl_recbole.errors import UserError

_NAMES = "scope, form, groups, offset, depth, weights, uniformity, sparsity or recipe."


@options.taking(options.EXPERIMENT)
def study(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help=_NAMES)],
    dataset: options.Dataset = None,
    data: options.Data = None,
    model: Annotated[
        str | None, text("Your own subclass, in the place of NLGCL.", metavar="FILE.py:CLASS")
    ] = None,
    models: Annotated[str | None, text("For uniformity and sparsity, as in compare.")] = None,
    seeds: Annotated[int | None, text("Runs of each variant; 1 by default.", metavar="N")] = None,
    **_: Any,
) -> None:
    """Answer one of the paper's questions, with a CSV, figures and a report. It resumes.

    Any other setting is --KEY VALUE, as in train. See docs/studies.md.
    """
    arguments = arguments_of(context)
    found = nl.study(**arguments)
    print(found, f"Saved in {arguments['out']}", sep="\n\n")
    if not found.ended:
        raise UserError("Every variant failed.")
