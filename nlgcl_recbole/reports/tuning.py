"""The tables and the report of a search."""

from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from nlgcl_recbole.reports import plots
from nlgcl_recbole.reports.appendix import Origin, appendix
from nlgcl_recbole.reports.differences import described
from nlgcl_recbole.reports.entries import Entry, about, metrics_table, shown_point
from nlgcl_recbole.reports.page import page, write_files
from nlgcl_recbole.reports.tables import BEST, Cell, Table
from nlgcl_recbole.settings.schema import sign_of
from nlgcl_recbole.store.result import DataSummary


class Tuning:
    """`trials` is `trials.csv` as a DataFrame, `best` is `best.yaml`, and `result` has the winner's
    `valid` and `test` metrics. `str()` gives the leading trials as text."""

    def __init__(
        self,
        entries: Sequence[Entry],
        keys: Sequence[str],
        winner: Entry | None,
        best: dict[str, Any],
        data: DataSummary,
        method: str,
    ) -> None:
        self.entries, self.keys, self.winner = entries, keys, winner
        self.best, self.data, self.method = best, data, method
        self.result = winner.result.metadata() if winner and not winner.error else {}
        self.metric = entries[0].config.training.valid_metric
        self.sign = sign_of(self.metric)
        self._numbered = list(enumerate(entries, 1))
        self._ended = [(number, entry) for number, entry in self._numbered if not entry.error]
        self.trials = pd.DataFrame([self._row(*numbered) for numbered in self._numbered])
        self.trials["error"] = [entry.failure for entry in entries]

    def __str__(self) -> str:
        return "\n\n".join(table.text() for table in (self._ranking(10), *self._tested()))

    def _row(self, number: int, entry: Entry) -> dict[str, Any]:
        settings = entry.config.recorded()
        row = {"trial": number, **{key: settings[key] for key in self.keys}, "status": entry.status}
        if not entry.error:
            row[f"valid_{self.metric.lower()}"] = entry.result.score
            row["last_epoch"] = entry.result.epochs
            row |= {key: getattr(entry.result, key) for key in ("best_epoch", "seconds")}
        return row

    def _ranking(self, most: int | None = None) -> Table:
        ended = sorted(self._ended, key=lambda pair: -self.sign * pair[1].result.score)
        rows: list[list[Cell | str]] = [
            [
                str(n),
                *(str(entry.config.recorded()[key]) for key in self.keys),
                Cell(f"{entry.result.score:.4f}", None if place else BEST),
                f"{entry.result.epochs}{', capped' if entry.status == 'capped' else ''}",
                f"{entry.result.seconds:.1f}",
            ]
            for place, (n, entry) in enumerate(ended[:most])
        ]
        failures = [
            f"Trial {n} ({shown_point(e.point)}). {e.failure}" for n, e in self._numbered if e.error
        ]
        header = ["Trial", *self.keys, f"Valid {self.metric}", "Epochs", "Seconds"]
        return Table("Trials, best first", header, rows, [self.method, *failures[:most]])

    def _tested(self) -> list[Table]:
        if not self.winner or self.winner.error:
            return []
        result = self.winner.result
        note = f"It has {shown_point(self.winner.point)}. No other trial saw the test pairs."
        note += f" After {len(self.entries)} trials, it {described(self.winner.as_run)}"
        return [metrics_table("The winner", {"Valid": result.valid, "Test": result.test}, note)]

    def write(self, folder: Path, origin: Origin) -> None:
        numbers, scores = [n for n, _ in self._ended], [e.result.score for _, e in self._ended]
        so_far = list(accumulate(scores, max if self.sign > 0 else min))
        measure, lines = f"valid {self.metric}", {"": [(numbers, so_far)]}
        figure = plots.curves("The search, and its best so far", "trial", measure, lines)
        figure.axes[0].scatter(numbers, scores, color="grey", s=14)
        title = f"{self.entries[0].config.spec.name} tuned on {self.data['name']}"
        end = appendix(origin, {"The winner": self.winner} if self.winner else {})
        report = page(title, [about(self.data)], [*self._tested(), figure, self._ranking(), *end])
        contents = {
            "trials.csv": self.trials.to_csv(index=False),
            "report.html": report,
            "best.yaml": yaml.safe_dump(self.best, sort_keys=False) if self.best else None,
        }
        write_files(folder, contents)
