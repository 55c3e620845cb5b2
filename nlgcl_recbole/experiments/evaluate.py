"""`evaluate`: a saved run against its own test pairs, or against a new table."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import scipy.sparse as sp

from nlgcl_recbole.data.interactions import Account
from nlgcl_recbole.host.console import console
from nlgcl_recbole.host.errors import UserError
from nlgcl_recbole.host.schema import TrainingSettings
from nlgcl_recbole.host.settings import check
from nlgcl_recbole.serving.files import refuse_to_replace
from nlgcl_recbole.serving.ids import pairs_by_id
from nlgcl_recbole.serving.output import write_tables
from nlgcl_recbole.serving.run import Run, Table, load


def evaluate(
    run: Run | str | Path,
    data: Table | None = None,
    *,
    per_user: str | Path | None = None,
    metrics: str | Sequence[str] | None = None,
    topk: int | Sequence[int] | None = None,
    **columns: Any,
) -> dict[str, float]:
    """Full-ranking metrics, with every other pair that the run holds masked.

    `per_user` names a file for each user's own figures. `columns` says how to read `data`.
    """
    run = run if isinstance(run, Run) else load(run)
    run.model.require_vectors()
    chosen = {key: value for key, value in {"metrics": metrics, "topk": topk}.items() if value}
    settings = check(TrainingSettings, run.model.config | chosen)
    for source in (data, run.result.get("data", {}).get("path")):
        refuse_to_replace(per_user, source)
    if data is not None:
        target = _new_pairs(run, data, columns)
    elif columns:
        raise UserError(f"Unknown option {next(iter(columns))}, or it needs --data.")
    elif not (target := run.model.pairs["test"]).nnz:
        raise UserError(
            "This model was refitted on all of its pairs, so none is left to test it. Give newer "
            "ones with --data. The figures of the held-out run are in result.json."
        )

    import torch

    from nlgcl_recbole.ops.numba.backend import NumbaOps
    from nlgcl_recbole.training.evaluator import Evaluator

    model, recommender = run.model, run.recommender
    masked = model.pairs["train"] + model.pairs["valid"] + model.pairs["test"]
    options = settings.metrics, settings.topk, settings.tail_ratio
    evaluator = Evaluator(target, masked, *options, fold_in=lambda: model.fold_in)
    vectors = torch.from_numpy(model.user_vectors), torch.from_numpy(model.item_vectors)
    result = evaluator.score(NumbaOps(recommender.workers.threads), *vectors, model.pairs["train"])
    if per_user:
        ids = recommender.users.arrow_by_row.take(evaluator.users)
        write_tables(per_user, [pa.table({"user_id": ids, **evaluator.per_user})])
    return result


def _new_pairs(run: Run, data: Table, columns: dict[str, Any]) -> sp.csr_array:
    pairs, train, account = run.read_pairs(data, columns)[0], run.model.pairs["train"], Account()
    users = run.recommender.users.rows_of_column(pairs["user"])
    items = run.recommender.items.rows_of_column(pairs["item"])
    known = (users > 0) & (items > 0)
    distinct = pairs_by_id(pairs, run.recommender.users, run.recommender.items)
    target = distinct > train
    account.drop("the model does not know the user", (users == 0).sum())
    account.drop("the model does not know the item", ((users > 0) & ~known).sum())
    account.drop("a repeated pair", known.sum() - distinct.nnz)
    account.drop("the model was trained on this pair", distinct.nnz - target.nnz)
    if not target.nnz:
        raise UserError("\n".join(["No pair is left to evaluate on.", *account.lines()]))
    console.print("\n".join([*account.lines(), f"Evaluating on {target.nnz:,} pairs"]))
    return target
