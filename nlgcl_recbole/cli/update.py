"""`nlgcl update`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import nlgcl_recbole as nl
from nlgcl_recbole.cli import options
from nlgcl_recbole.cli.keys import value_of
from nlgcl_recbole.cli.options import text
from nlgcl_recbole.errors import UserError


@options.taking((*options.TABLE, *options.EVENTS))
def update(
    run: options.RunPath,
    data: Annotated[list[str], text("The new events. It may be repeated.", metavar="PATH")],
    out: Annotated[Path | None, text("The folder of the updated run.", metavar="RUN2")] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace the run in --out, or with no --out RUN itself.")
    ] = False,
    epochs: Annotated[int, Option(help="Epochs to train on for; 0 for none.")] = 1,
    learning_rate: Annotated[
        float | None, text("A fifth of the run's by default.", "--learning_rate", metavar="N")
    ] = None,
    all_new: Annotated[
        bool, Option("--all_new", help="Count every row, even one like a row that the run holds.")
    ] = False,
    threads: options.Threads = None,
    device: options.Device = None,
    **table: Any,
) -> None:
    """Add new events, users and items to a run, and train on briefly."""
    from nlgcl_recbole.reports import verdict

    if out is None and not overwrite:
        raise UserError("Give --out for the updated run, or --overwrite to replace this one.")
    given = options.given(learning_rate=learning_rate, threads=threads, device=device, **table)
    if "event_weights" in given:
        given["event_weights"] = value_of("event_weights", given["event_weights"])
    updated = nl.update(
        run, data, out=out, overwrite=overwrite, epochs=epochs, all_new=all_new, **given
    )
    entry = updated.result["updates"][-1]
    if before := entry["before"]:
        print(f"Before it learnt from them, on the new events of {entry['judged_users']:,} users:")
        options.print_metrics(verdict.before_update(entry))
        for line in verdict.lost_to(before, entry["references"], ""):
            print(line)
    print(
        f"Added {entry['events']:,} events, {entry['new_users']:,} users and "
        f"{entry['new_items']:,} items in {entry['seconds']:.1f} s"
    )
    print(f"Saved in {updated.path}")
