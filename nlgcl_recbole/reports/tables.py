"""A table, and its forms for a terminal, Markdown and LaTeX. Cells are text in each of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tabulate import tabulate

BEST, RUNNER_UP = "best", "runner-up"
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
_LATEX |= {"[": "{[}", "]": "{]}", "*": "{*}", "\n": " "} | {c: "\\" + c for c in "&%$#_{}"}


class Cell(NamedTuple):
    text: str
    rank: str | None = None


@dataclass
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell | str]]
    notes: Sequence[str] = field(default_factory=list)

    @property
    def cells(self) -> list[list[Cell]]:
        return [[c if isinstance(c, Cell) else Cell(c) for c in row] for row in self.rows]

    def _marked(self, escape: dict[int, str] | None, forms: dict[str, str]) -> list[list[str]]:
        return [
            [
                forms.get(cell.rank or "", "{}").format(cell.text.translate(escape or {}))
                for cell in row
            ]
            for row in self.cells
        ]

    def text(self) -> str:
        rows = self._marked(None, {BEST: "{} (1)", RUNNER_UP: "{} (2)"})
        return "\n".join(
            [self.title, tabulate(rows, self.header, disable_numparse=True), *self.notes]
        )

    def markdown(self) -> str:
        escape = str.maketrans({c: "\\" + c for c in "\\`*_[]<>|&$~#"} | {"\n": " "})
        rows = self._marked(escape, {BEST: "**{}**", RUNNER_UP: "<u>{}</u>"})
        header = [name.translate(escape) for name in self.header]
        lines = ("| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows))
        notes = (note.translate(escape) for note in self.notes)
        return "\n\n".join([f"## {self.title.translate(escape)}", "\n".join(lines), *notes])

    def latex(self) -> str:
        """It needs the booktabs package."""
        escape = str.maketrans(_LATEX)
        rows = self._marked(escape, {BEST: r"\textbf{{{}}}", RUNNER_UP: r"\underline{{{}}}"})
        header = [name.translate(escape) for name in self.header]
        lines = [" & ".join(row).replace(r" $\pm$ ", r"$\pm$") + r" \\" for row in (header, *rows)]
        caption = " ".join([f"{self.title}.", *self.notes]).translate(escape)
        return "\n".join(
            [
                r"\begin{table*}",
                r"\centering\scriptsize\setlength{\tabcolsep}{2pt}",
                rf"\caption{{{caption}}}",
                rf"\begin{{tabular}}{{{'l' * len(header)}}}",
                *(r"\toprule", lines[0], r"\midrule", *lines[1:], r"\bottomrule"),
                r"\end{tabular}",
                r"\end{table*}",
            ]
        )
