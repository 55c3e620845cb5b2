"""The report of a run that has been updated: its accuracy from one update to the next."""

from collections.abc import Mapping, Sequence
from typing import Any

from nlgcl_recbole.reports.entries import about, metric_title, metrics_table
from nlgcl_recbole.reports.page import page
from nlgcl_recbole.reports.run import settings_table
from nlgcl_recbole.reports.tables import Table
from nlgcl_recbole.reports.verdict import before_update
from nlgcl_recbole.store.result import Update

_METHOD = (
    "Each row scores the run as it was before that update, on the new events of its returning "
    "users. A new item counts as a miss. With few users, a figure is rough."
)


def _day_by_day(updates: Sequence[Update]) -> list[Any]:
    judged = {n: before_update(update) for n, update in enumerate(updates, 1) if update["before"]}
    first = next(iter(judged.values()), {})
    metric = next(iter(first.get("this run", ())), "")
    header = ["Update", "Data", "Last event", "Events", "New users", "New items", "Users judged"]
    rows = [
        [
            *(str(number), u["name"], u["until"] or ""),
            *(f"{n:,}" for n in (u["events"], u["new_users"], u["new_items"], u["judged_users"])),
            *(f"{judged[number][name][metric]:.4f}" if number in judged else "" for name in first),
        ]
        for number, u in enumerate(updates, 1)
    ]
    header += [f"{name.capitalize()}, {metric_title(metric)}" for name in first]
    table = Table("Updates", header, rows[::-1], [_METHOD])
    if len(judged) < 2:
        return [table]
    from nlgcl_recbole.reports import plots

    lines = {name: [(list(judged), [s[name][metric] for s in judged.values()])] for name in first}
    figure = plots.curves("Accuracy on each update's events", "update", metric_title(metric), lines)
    figure.axes[0].xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return [figure, table]


def update_report(result: Mapping[str, Any]) -> str:
    config, data = result["config"], result["data"]
    lead = [f"The first training had {about(data)}"]
    tested = metrics_table("The first training", {"Valid": result["valid"], "Test": result["test"]})
    blocks = [*_day_by_day(result["updates"]), tested, settings_table(config)]
    return page(f"{config['model']} on {data['name']}, with its updates", lead, blocks)
