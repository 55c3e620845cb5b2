"""`nlgcl evaluate`."""

from pathlib import Path
from typing import Annotated, Any

import nlgcl_recbole as nl
from nlgcl_recbole.cli import options
from nlgcl_recbole.cli.options import text


def evaluate(
    run: options.RunPath,
    data: Annotated[
        Path | None, text("New pairs; or else the run's test pairs.", metavar="FILE")
    ] = None,
    per_user: Annotated[
        Path | None, text("Write each user's metrics here.", "--per_user", metavar="FILE")
    ] = None,
    metrics: Annotated[str | None, text("Such as Recall,NDCG,MRR; or else the run's.")] = None,
    topk: Annotated[str | None, text("Such as 10,20; or else the run's.")] = None,
    threads: options.Threads = None,
    user_col: options.UserCol = None,
    item_col: options.ItemCol = None,
    rating_col: options.RatingCol = None,
    label_col: options.LabelCol = None,
    min_rating: options.MinRating = None,
    encoding: options.Encoding = None,
    field_separator: options.Separator = None,
) -> None:
    """Print a run's full-ranking metrics."""
    chosen: dict[str, Any] = options.table_options(locals()) | {"metrics": metrics, "topk": topk}
    result = nl.evaluate(nl.load(run, threads=threads), data, per_user=per_user, **chosen)
    options.print_metrics({"new" if data else "test": result})
