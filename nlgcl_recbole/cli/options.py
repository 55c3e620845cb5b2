"""Options and printing that several verbs share."""

from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Verb = Callable[..., None]


def text(help: str, *names: str, metavar: str = "TEXT") -> Any:
    return Option(*names, help=help, metavar=metavar, show_default=False)


RunPath = Annotated[Path, Argument(metavar="RUN", help="A folder that `nlgcl train` wrote.")]
K = Annotated[int, Option("-k", "--k", help="The length of each list.")]
Out = Annotated[
    Path | None,
    text("A .csv, .tsv, .parquet or .xlsx file; or else standard output.", metavar="FILE"),
]
Threads = Annotated[int | None, Option(min=1, help="Threads to use; all cores by default.")]
Device = Annotated[str | None, text("cpu or cuda; cuda if there is one.")]
Texts = list[str] | None
Asked = Annotated[
    Texts, text("ID,ID or a file of ids; or else all. It may be repeated.", metavar="IDS")
]
Allow = Annotated[Texts, text("Only these items: ID,ID or a file of ids.", metavar="IDS")]
Deny = Annotated[Texts, text("Never these items: ID,ID or a file of ids.", metavar="IDS")]
Exclude = Annotated[
    str | None,
    text("Pairs to leave out: all, train or none. The default is all, or none after --repeats."),
]
Dataset = Annotated[str | None, text("A set in RecBole's list, or under --data_path.")]
Data = Annotated[
    Texts,
    text("A table, a glob, a folder, or - for standard input. It may be repeated.", metavar="PATH"),
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace a file that is not an earlier output.")
]
Model = Annotated[str | None, text("NLGCL, a baseline such as SGL, or recbole:NAME.")]
Preset = Annotated[str | None, text("fast (the default), paper or official.")]
StartAgain = Annotated[bool, Option("--overwrite", help="Forget the trials in --out.")]


def _flag(name: str, help: str, metavar: str = "TEXT", kind: Any = str) -> Parameter:
    annotation: Any = Annotated[kind | None, text(help, f"--{name}", metavar=metavar)]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


# How to read a list of ids, a table of pairs as they stand, and one that is filtered.
ID_LIST = (
    _flag("columns", "For a file with no header, such as user,item,_,time.", "NAMES"),
    _flag("sheet", "A workbook's sheet; or else all that fit.", "NAME"),
    _flag("encoding", "A text file's encoding; UTF-8 by default."),
    _flag("field_separator", "A text file's separator."),
    _flag("missing_ids", "drop or keep NA among ids that are numbers."),
    _flag("item_col", "The column of item ids."),
)
PAIRS = (*ID_LIST, _flag("user_col", "The column of user ids."))
TABLE = (
    *PAIRS,
    _flag("rating_col", "The column of ratings, or none."),
    _flag("min_rating", "The lowest rating that counts.", "N", float),
    _flag("label_col", "A column whose no is dropped; not:NAME drops its yes; or none."),
    _flag("quantity_col", "A column whose negative rows are dropped, or none."),
)
# How to read times and weights, for the verbs that train.
EVENTS = (
    _flag("time_col", "The column of times, or DATE,TIME."),
    _flag("time_format", "Such as '%d/%m/%y %H:%M'."),
    _flag("weight_col", "A column of quantities, play counts or seconds."),
    _flag("event_col", "The column of kinds of event."),
    _flag("event_weights", "Such as '{view: 1, purchase: 5}'; 0 drops a kind.", "MAP"),
)
EXPERIMENT = (
    Parameter("preset", Parameter.KEYWORD_ONLY, default=None, annotation=Preset),
    Parameter("overwrite", Parameter.KEYWORD_ONLY, default=False, annotation=StartAgain),
    Parameter("threads", Parameter.KEYWORD_ONLY, default=None, annotation=Threads),
    _flag("time_limit", "The most seconds for a training.", "S", float),
    _flag("out", "The folder to write; a new one in runs/.", "DIR", Path),
    _flag("workers", "Trials to run side by side.", "N", int),
    _flag("ray", "Run the trials on this Ray cluster.", "ADDRESS"),
)


def taking(flags: Sequence[Parameter]) -> Callable[[Verb], Verb]:
    """Show typer these flags in place of a verb's `**` keywords."""

    def add(verb: Verb) -> Verb:
        *own, _ = signature(verb).parameters.values()
        verb.__signature__ = Signature([*own, *flags])  # type: ignore[attr-defined]
        return verb

    return add


def given(**options: Any) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def typed(texts: Texts) -> Any:
    """A list of ids, to which each use of its flag adds."""
    from nlgcl_recbole.serving.inputs import Typed

    return Typed(texts) if texts else None


def print_metrics(columns: Mapping[str, Mapping[str, float]]) -> None:
    columns = {title: metrics for title, metrics in columns.items() if metrics}
    names = list(next(iter(columns.values())))
    width = max(map(len, ["metric", *names]))
    print("metric".ljust(width), *(f"{title:>9}" for title in columns))
    for name in names:
        cells = (f"{metrics[name]:9.4f}".rjust(len(title)) for title, metrics in columns.items())
        print(name.ljust(width), *cells)
