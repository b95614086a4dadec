"""A table for the terminal, Markdown, LaTeX or a spreadsheet. In each, a user's text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

# What a line of LaTeX's article class holds in \footnotesize. The gap between two columns counts as one.
_PAGE_CHARACTERS = 72
_LATEX = {
    **{mark: "\\" + mark for mark in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "±": r"$\pm$", "–": "--"},
    "†": r"$^\dagger$",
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
            if len(blocks[-1]) > 1 and sum(max(map(len, own)) + 1 for own in (*blocks[-1], column)) > _PAGE_CHARACTERS:
                blocks.append([first])
            blocks[-1].append(column)
        parts = filter(None, [_latex(heading), *map(_tabular, blocks), _latex(" ".join(notes))])
        body = "".join(f"\\noindent {part}\\par\\medskip\n" for part in parts)
        return "{\\footnotesize\\setlength{\\tabcolsep}{3pt}\n" + body + "}"

    def _with_bars(self, widths: list[int]) -> str:
        lines = [self.header, ["-" * max(1, width) for width in widths], *self.rows]
        table = "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
        return "\n\n".join([table, *self.notes])


def _tabular(columns: Sequence[Sequence[str]]) -> str:
    header, *rows = (" & ".join(map(_latex, line)) + r" \\" for line in zip(*columns, strict=True))
    begin = rf"\begin{{tabular}}{{l{'r' * (len(columns) - 1)}}}"
    return "\n".join([begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"])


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
