"""`nlgcl train`."""

import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
import yaml

import nlgcl_recbole as nl
from nlgcl_recbole.cli import options
from nlgcl_recbole.cli.options import text
from nlgcl_recbole.host.errors import UserError

# Values of these keys are text as typed: `[5,10]` is no list here, and `007` no number.
_TEXT_KEYS = ("_interval", "_FIELD", "_path", "_url", "_PREFIX", "_format", "gpu_id")


def _value(key: str, typed: str) -> Any:
    if typed in ("None", "~", "null"):
        return None
    if key.endswith(_TEXT_KEYS) and key != "val_interval":
        return typed
    try:
        return yaml.safe_load(typed) if typed[:1] in ("[", "{") else _flag_or_text(typed)
    except yaml.YAMLError:
        raise UserError(f"Cannot read {typed!r} for {key}: write it as YAML.") from None


def _flag_or_text(typed: str) -> bool | str:
    """The settings' own checks turn text into numbers."""
    return {"true": True, "false": False}.get(typed.lower(), typed)


def parse_keys(words: Sequence[str]) -> dict[str, Any]:
    """`--KEY=VALUE` and `--KEY VALUE`; `--config_files` takes any number of values."""
    groups: list[tuple[str, list[str]]] = []
    for word in words:
        if word.startswith("--"):
            key, equals, value = word[2:].partition("=")
            groups.append((key.replace("-", "_"), [value] if equals else []))
        elif groups and (groups[-1][0] == "config_files" or not groups[-1][1]):
            groups[-1][1].append(word)
        else:
            raise UserError(
                f"Unexpected {word!r}. Write --data FILE, or --KEY VALUE for a setting."
            )
    keys: dict[str, Any] = {}
    for key, values in groups:
        if not values:
            raise UserError(
                f"--{key} is not a flag of this command, and as a setting it needs a value."
            )
        if key == "config_files":
            # RecBole's scripts take the files as one word, with spaces between them.
            files = [f for v in values for f in ([v] if Path(v).exists() else v.split())]
            keys[key] = [*keys.get(key, []), *files]
        else:
            keys[key] = _value(key, values[0])
    return keys


def train(
    context: typer.Context,
    dataset: Annotated[str | None, text("A set in RecBole's list, or under --data_path.")] = None,
    data: Annotated[Path | None, text("A table, or a folder with a split.", metavar="PATH")] = None,
    out: Annotated[Path | None, text("The run folder; a new one in runs/.", metavar="RUN")] = None,
    model: Annotated[str | None, text("NLGCL.")] = None,
    preset: Annotated[str | None, text("fast (the default), paper or official.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in --out.")] = False,
    refit: Annotated[bool, typer.Option("--refit", help="End by training on all pairs.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the run in --out.")
    ] = False,
    threads: options.Threads = None,
    device: Annotated[str | None, text("cpu or cuda; cuda if there is one.")] = None,
    seed: Annotated[int | None, text("Seeds the split and the training.", metavar="N")] = None,
    user_col: options.UserCol = None,
    item_col: options.ItemCol = None,
    rating_col: options.RatingCol = None,
    time_col: Annotated[str | None, text("The column of times.", "--time_col")] = None,
    label_col: options.LabelCol = None,
    min_rating: options.MinRating = None,
    min_interactions: Annotated[
        int | None, text("Keep the k-core.", "--min_interactions", metavar="K")
    ] = None,
    split: Annotated[str | None, text("random, or time: hold out the latest pairs.")] = None,
    encoding: options.Encoding = None,
    field_separator: options.Separator = None,
) -> None:
    """Train and evaluate a model. With no data named, it is ML-100K.

    Any other setting is --KEY=VALUE or --KEY VALUE, and --config_files A.yaml B.yaml reads
    settings from files. See docs/settings.md.
    """
    arguments = options.given(**context.params) | parse_keys(context.args)
    if out is None and not resume:
        name = Path(dataset or data or "run").name.split(".")[0]
        arguments["out"] = Path(
            "runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
        )
    run = nl.train(**arguments)
    result = run.result
    print(
        f"{result['config']['model']}, preset {result['config']['preset']}, on "
        f"{result['data']['name']}: best at epoch {result['best_epoch']} of {result['epochs']}, "
        f"{result['seconds']['total']:.1f} s"
    )
    options.print_metrics({"valid": result["valid"], "test": result["test"]})
    if result["refit"]:
        print(
            "These are the metrics of the held-out run. The saved model was refitted on all pairs."
        )
    print(f"Saved in {run.path}")
