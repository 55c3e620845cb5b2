"""The report of one run."""

from collections.abc import Mapping
from typing import Any

from nlgcl_recbole.reports import charts, verdict
from nlgcl_recbole.reports.entries import about, metric_title, metrics_table
from nlgcl_recbole.reports.page import page
from nlgcl_recbole.reports.tables import Table
from nlgcl_recbole.store.result import DataSummary, FitResult, Metrics

_ADDS = (
    "The share of NDCG@10 on the validation pairs that the blend loses when a signal's weights are "
    "set to 0 and its best 100 items are ranked again. The signals overlap, so the shares do "
    "not add up."
)


def settings_table(config: Mapping[str, Any]) -> Table:
    return Table("Settings", ["Key", "Value"], [[key, str(value)] for key, value in config.items()])


def run_report(result: FitResult, data: DataSummary, whose: str, test_with_valid: Metrics) -> str:
    config = result.config
    lead = [
        about(data),
        f"The best epoch is {result.best_epoch} of {result.epochs}"
        f"{', where the time limit ended the training' if result.capped else ''}. "
        f"The metrics are those of {whose}.",
    ]
    lead += verdict.lost_to(result.test, result.references, config["valid_metric"])
    lead += verdict.mostly_popular(result.blend) + verdict.new_users(result.test_new_users)
    lead += verdict.still_climbing(result.history, config["valid_metric"])
    others = {"Model alone": result.test_model_alone} if result.blend else {}
    others |= {verdict.REFERENCE_TITLES[n].capitalize(): m for n, m in result.references.items()}
    columns = {"Valid": result.valid, "Test": result.test, **others}
    metric = config["valid_metric"].lower()
    metric = metric if metric in result.test else next(iter(result.test))
    ours = "Blend" if result.blend else config["model"]
    scores = {name: metrics[metric] for name, metrics in {ours: result.test, **others}.items()}
    shares = (result.blend or {}).get("contributions", {})
    rows = [[name.replace("_", " ").capitalize(), f"{share:.1%}"] for name, share in shares.items()]
    blocks: list[Any] = [
        metrics_table("Accuracy", columns | {"Test, trained on valid too": test_with_valid}),
        charts.bars("Beside simple recommenders", f"test {metric_title(metric)}", scores),
        *(
            [Table("What each signal adds", ["Signal", "Lost without it"], rows, [_ADDS])]
            * bool(rows)
        ),
        charts.learning_curves(result.history, config["valid_metric"]),
        settings_table(config),
    ]
    return page(f"{config['model']}, preset {config['preset']}, on {data['name']}", lead, blocks)
