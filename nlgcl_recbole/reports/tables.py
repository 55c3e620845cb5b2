"""A table, and its forms for a terminal, Markdown and LaTeX. Cells are text in each of them."""

from collections.abc import Sequence
from dataclasses import dataclass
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
    notes: Sequence[str] = ()

    @property
    def cells(self) -> list[list[Cell]]:
        return [[c if isinstance(c, Cell) else Cell(c) for c in row] for row in self.rows]

    def _marked(self, escape: dict[int, str], forms: dict[str | None, str]) -> list[list[str]]:
        """The header and the rows, escaped, with each ranked cell in its form."""
        rows = [[Cell(name) for name in self.header], *self.cells]
        return [
            [forms.get(rank, "{}").format(text.translate(escape)) for text, rank in row]
            for row in rows
        ]

    def text(self) -> str:
        header, *rows = self._marked({}, {BEST: "{} (1)", RUNNER_UP: "{} (2)"})
        return "\n".join([self.title, tabulate(rows, header, disable_numparse=True), *self.notes])

    def markdown(self) -> str:
        escape = str.maketrans({c: "\\" + c for c in "\\`*_[]<>|&$~#"} | {"\n": " "})
        header, *rows = self._marked(escape, {BEST: "**{}**", RUNNER_UP: "<u>{}</u>"})
        lines = ("| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows))
        notes = (note.translate(escape) for note in self.notes)
        return "\n\n".join([f"## {self.title.translate(escape)}", "\n".join(lines), *notes])

    def latex(self) -> str:
        """It needs the booktabs package."""
        escape = str.maketrans(_LATEX)
        rows = self._marked(escape, {BEST: r"\textbf{{{}}}", RUNNER_UP: r"\underline{{{}}}"})
        lines = [" & ".join(row).replace(r" $\pm$ ", r"$\pm$") + r" \\" for row in rows]
        caption = " ".join([f"{self.title}.", *self.notes]).translate(escape)
        table = [
            r"\begin{table*}",
            r"\centering\scriptsize\setlength{\tabcolsep}{2pt}",
            rf"\caption{{{caption}}}",
            rf"\begin{{tabular}}{{{'l' * len(self.header)}}}",
            *(r"\toprule", lines[0], r"\midrule", *lines[1:], r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table*}",
        ]
        return "\n".join(table)
