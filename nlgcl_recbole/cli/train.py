"""`nlgcl train`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

import nlgcl_recbole as nl
from nlgcl_recbole.cli import options
from nlgcl_recbole.cli.keys import arguments_of
from nlgcl_recbole.cli.options import text
from nlgcl_recbole.errors import UserError


def _under_torchrun(arguments: dict[str, Any]) -> "nl.Run | None":
    """Only the first process reads its arguments, and gets a run."""
    if "nproc" in arguments:
        raise UserError("torchrun starts the processes: give it --nproc-per-node, not --nproc.")
    from nlgcl_recbole.workers.launch import torchrun_group

    with torchrun_group() as group:
        if not group.rank:
            return nl.train(**arguments, nproc=group)
        group.follow()
    return None


@options.taking((*options.TABLE, *options.EVENTS))
def train(
    context: typer.Context,
    dataset: options.Dataset = None,
    data: options.Data = None,
    out: Annotated[Path | None, text("The run folder; a new one in runs/.", metavar="RUN")] = None,
    model: options.Model = None,
    preset: options.Preset = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in --out.")] = False,
    refit: Annotated[
        bool | None,
        text(
            "End by training on all pairs, as an own table does.", "--refit/--no_refit", metavar=""
        ),
    ] = None,
    with_valid: Annotated[
        bool, typer.Option("--with_valid", help="Also test after training on train and valid.")
    ] = False,
    auto: Annotated[bool, typer.Option("--auto", help="Begin with a short search.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the run in --out.")
    ] = False,
    threads: options.Threads = None,
    nproc: Annotated[
        int | None, text("Processes that share the training; --threads is for each.", metavar="N")
    ] = None,
    device: options.Device = None,
    seed: Annotated[int | None, text("Seeds the split and the training.", metavar="N")] = None,
    min_interactions: Annotated[
        int | None, text("Keep the k-core.", "--min_interactions", metavar="K")
    ] = None,
    split: Annotated[
        str | None,
        text("Hold out the log's future, each user's latest pairs (time), or random ones."),
    ] = None,
    split_at: Annotated[
        str | None, text("Where the future begins.", "--split_at", metavar="DATE")
    ] = None,
    **_: Any,
) -> None:
    """Train and evaluate a model. With no data named, it is ML-100K.

    --repeats also recommends a user's own items, and --blend=false serves the model alone.
    Any other setting is --KEY=VALUE or --KEY VALUE, and --config_files A.yaml B.yaml reads
    settings from files. See docs/settings.md.
    """
    arguments, is_launched = arguments_of(context), "TORCHELASTIC_RUN_ID" in os.environ
    if not (run := _under_torchrun(arguments) if is_launched else nl.train(**arguments)):
        return
    # Only now, so that a bad setting is refused before NumPy is imported.
    from nlgcl_recbole.reports import verdict

    result = run.result
    print(
        f"{result['config']['model']}, preset {result['config']['preset']}, on "
        f"{result['data']['name']}: best at epoch {result['best_epoch']} of {result['epochs']}, "
        f"{result['seconds']['total']:.1f} s"
    )
    is_blended, references = bool(result.get("blend")), result.get("references", {})
    columns = {part: result[part] for part in ("valid", "test")}
    columns["test, unseen"] = result.get("test_unseen", {})
    columns["model alone"] = result["test_model_alone"] if is_blended else {}
    columns |= {verdict.REFERENCE_TITLES[name]: metrics for name, metrics in references.items()}
    options.print_metrics(columns | {"test_with_valid": result.get("test_with_valid", {})})
    if is_blended:
        print(
            "valid and test are of the blend, which the run serves. The other columns are on test."
        )
    if "test_unseen" in result:
        print(
            'As in RecBole, test counts pairs that training has seen too. "test, unseen" leaves '
            "those out."
        )
    lines = verdict.lost_to(result["test"], references, result["config"]["valid_metric"])
    lines += verdict.still_climbing(result["history"], result["config"]["valid_metric"])
    lines += verdict.mostly_popular(result.get("blend"))
    for line in lines + verdict.new_users(result.get("test_new_users", {})):
        print(line)
    if result.get("capped"):
        print("The time limit ended the training before validation did.")
    if result["refit"]:
        print(
            "These are the metrics of the held-out run. The saved model was refitted on all pairs."
        )
    if "test_with_valid" in result:
        print("The last column is the saved model's, which trained on the validation pairs too.")
    print(f"Saved in {run.path}")
