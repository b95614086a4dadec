"""A table for the terminal, Markdown, LaTeX or a spreadsheet. In each, a user's text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

_LATEX = {
    **{mark: "\\" + mark for mark in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "±": r"$\pm$", "–": "--"},
}


def _as_text(text: str) -> str:
    """Text that Markdown shows as it is, on one line. An underscore within a word means nothing to Markdown."""
    marks = r"[&<>\\`*\[\]|#~!$@]|:(?! )|(?<![^\W_])_|_(?![^\W_])|(?<=www)\."
    return re.sub(marks, lambda mark: f"&#{ord(mark[0])};", " ".join(text.split()))


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def text(self) -> str:
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows, strict=True)]
        return self._with_bars(widths)

    def markdown(self, aligned: bool = True) -> str:
        header, *rows = ([_as_text(cell) for cell in line] for line in (self.header, *self.rows))
        escaped = Table(header, rows, [_as_text(note) for note in self.notes])
        return escaped.text() if aligned else escaped._with_bars([3] * len(header))

    def latex(self) -> str:
        """A `tabular` with booktabs' rules."""
        header, *rows = (" & ".join(map(_latex, line)) + r" \\" for line in (self.header, *self.rows))
        begin = rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}"
        table = "\n".join([begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"])
        return "\n\n".join([table, *map(_latex, self.notes)])

    def _with_bars(self, widths: list[int]) -> str:
        lines = [self.header, ["-" * max(1, width) for width in widths], *self.rows]
        table = "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
        return "\n\n".join([table, *self.notes])


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))


def spreadsheet(rows: Iterable[Iterable[Any]]) -> str:
    """CSV. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell) else cell for cell in row]
        for row in rows
    )
    return file.getvalue()
