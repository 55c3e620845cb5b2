"""`evaluate`: a saved run against its own test pairs, or against a new table."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import scipy.sparse as sp

from nlgcl_recbole.console import console
from nlgcl_recbole.data.id_map import IdMap, pairs_by_id
from nlgcl_recbole.data.readers.rows import LoadReport
from nlgcl_recbole.data.readers.sources import Tables
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.ops.numba.runtime import all_cores
from nlgcl_recbole.scoring.links import by_cooccurrence
from nlgcl_recbole.scoring.references import references
from nlgcl_recbole.serving.earlier import USER_METRICS
from nlgcl_recbole.serving.inputs import Inputs
from nlgcl_recbole.serving.output import Output
from nlgcl_recbole.serving.run import Run, load
from nlgcl_recbole.settings import arguments
from nlgcl_recbole.settings.schema import MetricSettings


class Metrics(dict[str, float]):
    """A run's metrics. `references` holds those of the simple recommenders, on the same pairs."""

    references: dict[str, dict[str, float]]


def evaluate(
    run: Run | str | Path,
    data: Tables | None = None,
    *,
    per_user: str | Path | None = None,
    metrics: str | Sequence[str] | None = None,
    topk: int | Sequence[int] | None = None,
    overwrite: bool = False,
    threads: int | None = None,
    **options: Any,
) -> Metrics:
    """Full-ranking metrics, with every other pair that the run holds masked.

    `per_user` names a file for each user's own metrics. `options` say how to read `data`.
    """
    threads = arguments.threads(threads)
    output = None if per_user is None else Output("per_user", per_user, USER_METRICS, overwrite)
    run = run if isinstance(run, Run) else load(run)
    model, threads = run.model, threads or run.threads
    scorer = model.served_scorer()
    chosen = {key: v for key, v in {"metrics": metrics, "topk": topk}.items() if v is not None}
    settings = MetricSettings.check({**model.config, **chosen})
    if data is not None:
        pairs, _ = Inputs(model.config, options, has_pairs=True).pairs(data, "data")
        target = _new_pairs(run, pairs)
    elif options:
        raise UserError(f"Unknown option {next(iter(options))}, or it needs --data.")
    elif not model.pairs["test"].nnz:
        if not (held_out := run.held_out_model()):
            raise UserError(
                "This model was refitted on all of its pairs, so none is left to test it. Give "
                "newer ones with --data. The metrics of the held-out run are in result.json."
            )
        console.print(
            "The saved model learnt from every pair, so this evaluates the held-out model, which "
            "was trained without the validation and test pairs."
        )
        model, scorer = held_out, held_out.served_scorer()

    from nlgcl_recbole.scoring.protocol import Question, questions

    if data is None:
        question = questions(model.pairs, model.repeats, model.config["split"] == "future")[1]
    else:
        question = Question(target, sum(model.pairs.values(), model.past.pairs), model.repeats)
    evaluator = question.evaluator(settings)
    evaluation = evaluator.evaluate(scorer.on_threads(threads))
    if output:
        ids = IdMap(model.users).arrow_by_row.take(evaluation.users)
        output.write([pa.table({"user_id": ids, **evaluation.per_user})])
    simple = references(model.past, by_cooccurrence(model.past, threads or all_cores()), threads)
    found = Metrics(evaluation.metrics)
    found.references = {name: evaluator.evaluate(one).metrics for name, one in simple.items()}
    return found


def _new_pairs(run: Run, pairs: pd.DataFrame) -> sp.csr_array:
    train, report = run.recommender.masks["train"], LoadReport()
    users = run.recommender.users.rows_of_column(pairs["user"])
    items = run.recommender.items.rows_of_column(pairs["item"])
    known = (users > 0) & (items > 0)
    distinct = pairs_by_id(pairs, run.recommender.users, run.recommender.items)
    target = distinct if run.model.repeats else distinct > train
    report.drop("the model does not know the user", (users == 0).sum())
    report.drop("the model does not know the item", ((users > 0) & ~known).sum())
    report.drop("a repeated pair", known.sum() - distinct.nnz)
    report.drop("the model was trained on this pair", distinct.nnz - target.nnz)
    if not target.nnz:
        raise UserError("\n".join(["No pair is left to evaluate on.", *report.lines()]))
    console.print("\n".join([*report.lines(), f"Evaluating on {target.nnz:,} pairs"]))
    return target
