"""Options and printing that several verbs share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


def text(help: str, *names: str, metavar: str = "TEXT") -> Any:
    return Option(*names, help=help, metavar=metavar, show_default=False)


RunPath = Annotated[Path, Argument(metavar="RUN", help="A folder that `nlgcl train` wrote.")]
K = Annotated[int, Option("-k", "--k", help="The length of each list.")]
Out = Annotated[
    Path | None,
    text("A .csv, .tsv, .parquet or .xlsx file; or else standard output.", metavar="FILE"),
]
Threads = Annotated[int | None, Option(min=1, help="Threads to use; all cores by default.")]
Allow = Annotated[
    list[str] | None, text("Only these items: ID,ID or a file of ids.", metavar="IDS")
]
Deny = Annotated[
    list[str] | None, text("Never these items: ID,ID or a file of ids.", metavar="IDS")
]
Dataset = Annotated[str | None, text("A set in RecBole's list, or under --data_path.")]
Data = Annotated[
    list[str] | None,
    text("A table, a glob, a folder, or - for standard input. It may be repeated.", metavar="PATH"),
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace a file that is not an earlier output.")
]
Model = Annotated[str | None, text("NLGCL, a baseline such as SGL, or recbole:NAME.")]
Preset = Annotated[str | None, text("fast (the default), paper or official.")]
TimeLimit = Annotated[
    float | None, text("The most seconds for a training.", "--time_limit", metavar="S")
]
Folder = Annotated[Path | None, text("The folder to write; a new one in runs/.", metavar="DIR")]
StartAgain = Annotated[bool, Option("--overwrite", help="Forget the trials in --out.")]
Workers = Annotated[int | None, text("Trials to run side by side.", metavar="N")]
Ray = Annotated[str | None, text("Run the trials on this Ray cluster.", metavar="ADDRESS")]
Columns = Annotated[
    str | None, text("For a file with no header, such as user,item,_,time.", metavar="NAMES")
]
Sheet = Annotated[str | None, text("A workbook's sheet; or else all that fit.", metavar="NAME")]
MissingIds = Annotated[
    str | None, text("drop or keep NA among ids that are numbers.", "--missing_ids")
]
QuantityCol = Annotated[
    str | None, text("A column whose negative rows are dropped, or none.", "--quantity_col")
]
UserCol = Annotated[str | None, text("The column of user ids.", "--user_col")]
ItemCol = Annotated[str | None, text("The column of item ids.", "--item_col")]
RatingCol = Annotated[str | None, text("The column of ratings, or none.", "--rating_col")]
LabelCol = Annotated[
    str | None,
    text("A column whose no is dropped; not:NAME drops its yes; or none.", "--label_col"),
]
MinRating = Annotated[
    float | None, text("The lowest rating that counts.", "--min_rating", metavar="N")
]
Encoding = Annotated[str | None, text("A text file's encoding; UTF-8 by default.")]
Separator = Annotated[str | None, text("A text file's separator.", "--field_separator")]


def given(**options: Any) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def table_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a verb's arguments that say how to read a table."""
    from nlgcl_recbole.settings.schema import TableSettings

    return given(**{key: arguments.get(key) for key in TableSettings.model_fields})


def print_metrics(columns: Mapping[str, Mapping[str, float]]) -> None:
    columns = {title: metrics for title, metrics in columns.items() if metrics}
    names = list(next(iter(columns.values())))
    width = max(map(len, ["metric", *names]))
    print("metric".ljust(width), *(f"{title:>9}" for title in columns))
    for name in names:
        cells = (f"{metrics[name]:9.4f}".rjust(len(title)) for title, metrics in columns.items())
        print(name.ljust(width), *cells)
