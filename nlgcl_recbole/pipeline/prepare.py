"""From a data set's tables to its split."""

from collections.abc import Mapping
from typing import NamedTuple

from nlgcl_recbole.console import console
from nlgcl_recbole.data import catalogue
from nlgcl_recbole.data.dataset import split_interactions
from nlgcl_recbole.data.loading import load
from nlgcl_recbole.data.split import Split
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.store import migrations
from nlgcl_recbole.store.plan import Plan
from nlgcl_recbole.store.result import DataSummary
from nlgcl_recbole.store.saved_model import RuledOut, SavedModel
from nlgcl_recbole.training.isolation import isolated


class Prepared(NamedTuple):
    split: Split
    summary: DataSummary
    ruled_out: RuledOut


def counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def prepare(
    source: catalogue.Source,
    config: RunConfig,
    begun: Plan | None = None,
    model_so_far: SavedModel | None = None,
) -> Prepared:
    """`begun` is the plan of work that is being taken up again."""
    is_legacy = bool(begun and begun.is_legacy)
    with isolated(config.changed(device="cpu"), config.run.split_seed):
        interactions, sizes, report = load(source, config.data, not (is_legacy and model_so_far))
        console.print("\n".join(report.lines()))
        split = split_interactions(interactions, config.data, sizes)
    del interactions
    if begun and is_legacy:
        split = migrations.split_as_begun(split, report, begun.data, model_so_far)

    users, items = split.train.user_ids, split.train.item_ids
    counts = {"users": len(users), "items": len(items), "pairs": sum(split.sizes.values())}
    if config.run.show_progress:
        console.print(f"{source.name}: {counted(counts)}")
        if paper := catalogue.entry(config.data.dataset or "").get("paper_counts"):
            console.print(f"in the paper: {counted(paper)} (with repeats, and perhaps padding ids)")
    if not len(split.test) or (not len(split.valid) and config.training.eval_step):
        raise UserError(
            "The data is too small to split, or the split leaves a part empty: "
            f"{counted(split.sizes)}. Some users need at least three distinct items. To train "
            "for a fixed number of epochs with no validation, set eval_step to 0."
        )
    paths = [str(path.resolve()) for path in source.paths]
    summary = DataSummary(
        **counts | split.sizes,  # type: ignore[typeddict-item]
        name=source.name,
        path=paths[0] if len(paths) == 1 else paths or None,
        rows=report.rows,
        dropped=dict(report.dropped),
    )
    return Prepared(split, summary, RuledOut.of(report.filtered, users, items))
