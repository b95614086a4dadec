"""A table for the terminal, Markdown or LaTeX. In each, a user's text stays text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tabulate import LATEX_ESCAPE_RULES, tabulate

# What a line of LaTeX's article class holds in \footnotesize. The gap between two columns counts as one.
_PAGE_CHARACTERS = 72
# What tabulate leaves unescaped. At the start of a row, LaTeX would read [ and * as options of the line break before.
_MORE_LATEX = {"|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", "±": r"$\pm$", "–": "--", "†": r"$^\dagger$"}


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
        return "\n\n".join([tabulate(self.rows, self.header, "github", disable_numparse=True), *self.notes])

    def markdown(self) -> str:
        header, notes, *rows = (list(map(_as_text, line)) for line in (self.header, self.notes, *self.rows))
        return Table(header, rows, notes).text()

    def latex(self) -> str:
        """With booktabs' rules. Columns that would run off the page go on in another `tabular` below."""
        (corner, *names), *columns = zip(self.header, *self.rows, strict=True)
        notes = list(self.notes)
        if not self.header[-1]:  # a column of marks, which every block must show
            _, *marks = columns.pop()
            names = [name + "†" * bool(mark) for name, mark in zip(names, marks, strict=True)]
            notes += ["† " + "; ".join(dict.fromkeys(filter(None, marks))) + "."] * any(marks)
        heading = corner if len(corner) > max([20, *map(len, names)]) else ""  # it would widen every block
        first = ("" if heading else corner, *names)
        blocks = [[first]]
        for column in columns:
            if len(blocks[-1]) > 1 and sum(max(map(len, c)) + 1 for c in (*blocks[-1], column)) > _PAGE_CHARACTERS:
                blocks.append([first])
            blocks[-1].append(column)
        parts = filter(None, [_latex(heading), *map(_tabular, blocks), _latex(" ".join(notes))])
        body = "".join(f"\\noindent {part}\\par\\medskip\n" for part in parts)
        return "{\\footnotesize\\setlength{\\tabcolsep}{3pt}\n" + body + "}"


def _tabular(columns: Sequence[Sequence[str]]) -> str:
    header, *rows = ([" ".join(cell.split()) for cell in line] for line in zip(*columns, strict=True))
    alignment = ["left", *["right"] * (len(columns) - 1)]
    table = tabulate(rows, header, "latex_booktabs", disable_numparse=True, colalign=alignment)
    return table.translate(str.maketrans(_MORE_LATEX))


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(LATEX_ESCAPE_RULES | _MORE_LATEX))
