"""The report of one run."""

from typing import Any

from nlgcl_recbole.reports import plots
from nlgcl_recbole.reports.entries import about, metrics_table
from nlgcl_recbole.reports.page import page
from nlgcl_recbole.reports.tables import Table
from nlgcl_recbole.store.result import DataSummary, FitResult, Metrics


def run_report(result: FitResult, data: DataSummary, whose: str, test_with_valid: Metrics) -> str:
    config = result.config
    lead = [
        about(data),
        f"The best epoch is {result.best_epoch} of {result.epochs}"
        f"{', where the time limit ended the training' if result.capped else ''}. "
        f"The metrics are those of {whose}.",
    ]
    columns = {"Valid": result.valid, "Test": result.test}
    blocks: list[Any] = [
        metrics_table("Accuracy", columns | {"Test, trained on valid too": test_with_valid}),
        plots.learning_curves(result.history, config["valid_metric"]),
        Table("Settings", ["Key", "Value"], [[key, str(value)] for key, value in config.items()]),
    ]
    return page(f"{config['model']}, preset {config['preset']}, on {data['name']}", lead, blocks)
