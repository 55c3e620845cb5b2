"""`nlgcl evaluate`."""

from pathlib import Path
from typing import Annotated, Any

import nlgcl_recbole as nl
from nlgcl_recbole.cli import options
from nlgcl_recbole.cli.options import text


def evaluate(
    run: options.RunPath,
    data: Annotated[
        list[str] | None,
        text("New pairs; or else the run's test pairs. It may be repeated.", metavar="PATH"),
    ] = None,
    per_user: Annotated[
        Path | None, text("Write each user's metrics here.", "--per_user", metavar="FILE")
    ] = None,
    metrics: Annotated[str | None, text("Such as Recall,NDCG,MRR; or else the run's.")] = None,
    topk: Annotated[str | None, text("Such as 10,20; or else the run's.")] = None,
    overwrite: options.Overwrite = False,
    threads: options.Threads = None,
    columns: options.Columns = None,
    sheet: options.Sheet = None,
    user_col: options.UserCol = None,
    item_col: options.ItemCol = None,
    rating_col: options.RatingCol = None,
    label_col: options.LabelCol = None,
    quantity_col: options.QuantityCol = None,
    missing_ids: options.MissingIds = None,
    min_rating: options.MinRating = None,
    encoding: options.Encoding = None,
    field_separator: options.Separator = None,
) -> None:
    """Print a run's full-ranking metrics."""
    chosen: dict[str, Any] = options.table_options(locals()) | {"metrics": metrics, "topk": topk}
    result = nl.evaluate(
        run, data or None, per_user=per_user, overwrite=overwrite, threads=threads, **chosen
    )
    options.print_metrics({"new" if data else "test": result})
