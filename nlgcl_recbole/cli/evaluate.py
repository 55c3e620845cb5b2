"""`nlgcl evaluate`."""

from pathlib import Path
from typing import Annotated, Any

import nlgcl_recbole as nl
from nlgcl_recbole.cli import options
from nlgcl_recbole.cli.options import text


@options.taking(options.TABLE)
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
    **table: Any,
) -> None:
    """Print a run's full-ranking metrics."""
    from nlgcl_recbole.reports import verdict

    chosen: dict[str, Any] = options.given(**table) | {"metrics": metrics, "topk": topk}
    result = nl.evaluate(
        run, data or None, per_user=per_user, overwrite=overwrite, threads=threads, **chosen
    )
    simple = {verdict.REFERENCE_TITLES[name]: m for name, m in result.references.items()}
    options.print_metrics({"new" if data else "test": result, **simple})
    for line in verdict.lost_to(result, result.references, "NDCG@10"):
        print(line)
