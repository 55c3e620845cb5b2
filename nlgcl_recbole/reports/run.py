"""The report of one run."""

from collections.abc import Mapping
from typing import Any

from nlgcl_recbole.reports import plots
from nlgcl_recbole.reports.entries import about, metrics_table
from nlgcl_recbole.reports.page import page
from nlgcl_recbole.reports.tables import Table


def run_report(result: Mapping[str, Any]) -> str:
    config, history = result["config"], result["history"]
    lead = [
        about(result["data"]),
        f"The best epoch is {result['best_epoch']} of {result['epochs']}"
        f"{', where the time limit ended the training' if result['capped'] else ''}. "
        f"The metrics are those of {result['metrics_from']}.",
    ]
    curves = plots.learning_curves(history, config["valid_metric"])
    settings = Table(
        "Settings", ["Key", "Value"], [[key, str(value)] for key, value in config.items()]
    )
    titles = {"valid": "Valid", "test": "Test", "test_with_valid": "Test, trained on valid too"}
    columns = {title: result.get(part, {}) for part, title in titles.items()}
    title = f"{config['model']}, preset {config['preset']}, on {result['data']['name']}"
    return page(title, lead, [metrics_table("Accuracy", columns), curves, settings])
