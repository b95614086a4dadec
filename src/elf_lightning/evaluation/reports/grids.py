"""The runs of a grid over settings, in a table and on a plot."""

import math
import textwrap
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from elf_lightning.data.writing_tables import spreadsheet
from elf_lightning.evaluation.metrics.scores import title
from elf_lightning.evaluation.reports import plots, tables
from elf_lightning.evaluation.reports.markup import Table
from elf_lightning.evaluation.reports.report import Point, Report
from elf_lightning.runtime.atomic import write_text

_MOST_LINES = 8


class GridRun(NamedTuple):
    """One run of a set at one point of its grid, over all seeds. `settings` holds each value as a flag's text."""

    name: str
    settings: dict[str, str]
    report: Report

    @property
    def point(self) -> Point:
        """The best sound one. Where the grid itself sets the sampler, the sweep must not undo that."""
        sets_sampler = any(key.startswith("sampler.") for key in self.settings)
        return (None if sets_sampler else self.report.best()) or self.report.points[0]


def compare_grid(runs: Sequence[GridRun], folder: Path) -> str:
    """Write the table and the plot, and return the table for the terminal."""
    table, names = _table(runs), _figure_names(runs)
    header = ["run", *runs[0].settings, *(part for name in names for part in (name, f"{name}_error")), "collapsed"]
    rows = [
        [
            run.name,
            *(_number(text) if math.isfinite(_number(text)) else text for text in run.settings.values()),
            *(side.get(name) for name in names for side in (run.point.figures, run.point.errors)),
            run.point.collapsed,
        ]
        for run in runs
    ]
    write_text(folder / "grid.csv", spreadsheet([header, *rows]))
    write_text(folder / "grid.md", table.markdown() + "\n")
    write_text(folder / "grid.tex", table.latex() + "\n")
    plots.write(_plot(runs), folder / "grid", ("png", "pdf", "svg"))
    return f"{table.text()}\n\nThe grid's plot and table: {folder / 'grid.png'}, {folder / 'grid.md'}"


def conflict(runs: Sequence[GridRun]) -> str | None:
    """What of the protocol differs between the runs, such as the length of a row."""
    return next(filter(None, (runs[0].report.protocol.conflict_with(run.report.protocol) for run in runs)), None)


def _figure_names(runs: Sequence[GridRun]) -> list[str]:
    return list(dict.fromkeys([*(run.report.quality for run in runs), *(run.report.entropy for run in runs)]))


def _notes(runs: Sequence[GridRun]) -> list[str]:
    name = conflict(runs)
    notes = [f"The runs were not scored alike: their {name} differs. So none is called the best."] if name else []
    return notes + tables.spread_notes([run.report for run in runs])


def _table(runs: Sequence[GridRun]) -> Table:
    names, protocol = _figure_names(runs), runs[0].report.protocol
    sound = [run for run in runs if not run.point.collapsed and protocol.quality in run.point.figures]
    best = None if conflict(runs) else min(sound, key=lambda run: protocol.loss(run.point.figures), default=None)
    rows = [
        [
            run.name,
            *run.settings.values(),
            run.report.label(run.point),
            *(tables.cell(name, run.point.figures, run.point.errors) for name in names),
            "best" if run is best else "collapsed" * run.point.collapsed,
        ]
        for run in runs
    ]
    notes = _notes(runs) + tables.overlap_notes([run.report for run in runs])
    return Table(["Run", *runs[0].settings, "Sampler", *map(title, names), ""], rows, notes)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _plot(runs: Sequence[GridRun]) -> Figure:
    """A row for each setting: the quality against it, and beside that the entropy."""
    keys, figures = list(runs[0].settings), (runs[0].report.quality, runs[0].report.entropy)
    figure = Figure(figsize=(plots.WIDTH, 0.4 + 2.6 * len(keys)), dpi=plots.DPI, layout="constrained")
    panels = figure.subplots(len(keys), 2, squeeze=False)
    for (row, key), (column, name) in product(enumerate(keys), enumerate(figures)):
        _panel(panels[row, column], runs, key, name)
    for _, axes in panels:
        if axes.get_legend_handles_labels()[0]:
            legend = axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8, frameon=False)
            for text in legend.get_texts():
                text.set_parse_math(False)
    notes = [line for note in _notes(runs) for line in textwrap.wrap(note.replace("±", "A bar"), 90)]
    figure.suptitle("\n".join(notes), fontsize=10, parse_math=False)
    return figure


def _panel(axes: Axes, runs: Sequence[GridRun], key: str, name: str) -> None:
    """A line joins the runs that differ only in this setting."""
    texts = list(dict.fromkeys(run.settings[key] for run in runs))
    numbers = list(map(_number, texts))
    is_numeric = all(map(math.isfinite, numbers))
    places = dict(zip(texts, numbers if is_numeric else range(len(texts)), strict=True))
    lines: dict[str, list[GridRun]] = {}
    for run in sorted(runs, key=lambda run: places[run.settings[key]]):
        others = [f"{other.rpartition('.')[2]}={text}" for other, text in run.settings.items() if other != key]
        label = ", ".join([run.name] * any(other.name != run.name for other in runs) + others)
        lines.setdefault(label, []).append(run)
    for number, (label, line) in enumerate(lines.items()):
        xs, points = [places[run.settings[key]] for run in line], [run.point for run in line]
        ys, errors = [p.figures.get(name, math.nan) for p in points], [p.errors.get(name, 0) for p in points]
        style: dict[str, Any] = {"color": "grey", "marker": "o", "alpha": 0.6}  # too many to tell apart
        if len(lines) <= _MOST_LINES:
            style = {"color": plots.COLOURS[number % len(plots.COLOURS)], "marker": plots.MARKERS[number % 7]}
            style["label"] = label and " " + "\n ".join(textwrap.wrap(label, 24))
        axes.errorbar(xs, ys, errors, markersize=5, elinewidth=0.8, linewidth=1.2, **style)
    if collapsed := [(places[r.settings[key]], r.point.figures.get(name, math.nan)) for r in runs if r.point.collapsed]:
        axes.plot(*zip(*collapsed, strict=True), "x", color="black", markersize=11, zorder=5, label=" collapsed")
    plots.scale(axes, key, name)
    if is_numeric and 0 < 4 * min(numbers) <= max(numbers):
        axes.set_xscale("log")
    labels = [text if len(text) <= 24 else text[:23] + "…" for text in texts]
    slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if sum(map(len, labels)) > 24 else {}
    axes.set_xticks(list(places.values()), labels, parse_math=False, **slant)
    axes.set_xticks([], minor=True)
    axes.set_xlabel(key, parse_math=False)
    axes.set_ylabel(title(name), parse_math=False)
