"""Frontiers, and quality against steps and seconds, for one run or several."""

import math
import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from elf_lightning.evaluation.metrics.scores import FIDELITY, title
from elf_lightning.evaluation.reports.frontier import cost_curves, swept_curves
from elf_lightning.evaluation.reports.label_placement import Label, place_labels
from elf_lightning.evaluation.reports.published import paper_task, published, tokenizer_of
from elf_lightning.evaluation.reports.report import Point, Report, label
from elf_lightning.evaluation.reports.tables import fidelity_notes, overlap_notes, spread_notes
from elf_lightning.runtime.atomic import replacing

_NAMES = ("frontier", "quality", "steps", "passes", "seconds")
_COSTS = ("steps", "passes", "seconds_per_sample")
_AXES = {"steps": "Sampling steps", "passes": "Network passes"}
# In inches. Scaled to the line of a paper, the type is still 6 to 7 points high.
WIDTH, DPI = 7.5, 150
# Okabe and Ito's colours, which people with any colour blindness tell apart. With 7 markers, 42 runs look different.
COLOURS, MARKERS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"), "osD^vP<"
_DASHES = ("-", "--", "-.", ":")
_LEGEND: dict[str, Any] = {"fontsize": 9, "handlelength": 3, "handletextpad": 0.2, "columnspacing": 1.5}
_PLAIN = FuncFormatter(lambda value, _: f"{value:,.0f}" if value >= 1000 else f"{value:g}")


def draw(reports: Sequence[Report]) -> dict[str, Figure]:
    """The plots that these reports have points for, by name."""
    protocol, figures = reports[0].protocol, {}
    if protocol.judge:
        figures["frontier"] = _frontier(reports)
    if reports[0].quality != "gen_ppl":
        swept = {(report.family, report.along) for report in reports if report.points[0].sampler}
        x = (len(swept) == 1 and swept.pop()[1]) or "passes"
        if not protocol.judge or x != "steps":  # else it would be the plot of steps below
            figures["quality" if protocol.judge else "frontier"] = _against(reports, x)
    if len(reports) > 1 or "steps" in reports[0].varied:
        sampled = [report for report in reports if report.points[0].sampler]
        if len({report.family for report in sampled}) == 1 and "steps" in sampled[0].points[0].sampler:
            figures["steps"] = _against(reports, "steps")
        if len(reports) > 1 or protocol.fidelity_judge:
            figures["passes"] = _against(reports, "passes")
        figures["seconds"] = _against(reports, "seconds_per_sample")
    return figures


def save(figures: dict[str, Figure], folder: Path, formats: Sequence[str] = ("png",)) -> None:
    """Also removes what an earlier evaluation drew and this one does not, so that a folder shows one evaluation."""
    for name in _NAMES:
        if name in figures:
            write(figures[name], folder / name, formats)
        else:
            for suffix in formats:
                (folder / f"{name}.{suffix}").unlink(missing_ok=True)


def write(figure: Figure, stem: Path, formats: Sequence[str]) -> None:
    for suffix in formats:
        # Journals refuse the Type 3 fonts that a PDF would otherwise get.
        with replacing(stem.with_suffix(f".{suffix}")) as file, rc_context({"pdf.fonttype": 42}):
            figure.savefig(file, format=suffix)


def thumbnail(report: Report, figure: Figure) -> Figure:
    """Gen. PPL against entropy, or another quality against the swept setting, for a small figure."""
    axes, y = figure.subplots(), report.quality
    x = report.along if report.along and y != "gen_ppl" else report.entropy
    labels = _curves(axes, [report], x, y)
    if x in report.real and y in report.real:
        axes.plot(report.real[x], report.real[y], "*", color="black", markersize=12)
    keys = ["★ real text"] * (x in report.real and y in report.real)
    keys += ["× collapsed"] * any(point.collapsed for point in report.points)
    keys += [f"{100 * report.trained_share:.3g}% trained on"] * bool(report.trained_share)
    axes.set_xlabel("    ".join([_AXES.get(x, title(x)), *keys]), size=9, parse_math=False)
    axes.set_ylabel(title(y), size=9, parse_math=False)
    axes.tick_params(labelsize=8)
    scale(axes, x, y)
    place_labels(axes, labels if x == report.entropy else [])
    return figure


def _frontier(reports: Sequence[Report]) -> Figure:
    figure = Figure(figsize=(WIDTH, 4.6), dpi=DPI, layout="constrained")
    axes, protocol = figure.subplots(), reports[0].protocol
    labels = _curves(axes, reports, "entropy", "gen_ppl")
    if real := next((report.real for report in reports if "gen_ppl" in report.real), None):
        axes.plot(real["entropy"], real["gen_ppl"], "*", color="black", markersize=14, label="held-out real text")
    _published(axes, reports, "entropy", "gen_ppl")
    axes.set_xlabel("Entropy in nats (higher is more varied)")
    axes.set_ylabel(f"Gen. PPL under {Path(protocol.judge or '').name} (lower is better)", parse_math=False)
    scale(axes, "entropy", "gen_ppl")
    _finish(figure, [axes], reports)
    place_labels(axes, labels)
    return figure


def _against(reports: Sequence[Report], x: str) -> Figure:
    """Two panels, so that quality is never seen without its entropy. Fidelity has two more below them."""
    names = [reports[0].quality, reports[0].entropy]
    if fidelity_notes(reports):
        names = ["bleu" if names[0] in FIDELITY else names[0], names[1], *FIDELITY]
    figure = Figure(figsize=(WIDTH, 0.6 + 1.3 * len(names)), dpi=DPI, layout="constrained")
    panels = list(figure.subplots(len(names) // 2, 2).flat)
    for axes, y in zip(panels, names, strict=True):
        _curves(axes, reports, x, y)
        if real := next((report.real for report in reports if y in report.real), None):
            axes.axhline(real[y], color="black", linestyle=":", label="held-out real text")
        if x in ("steps", "passes"):
            _published(axes, reports, x, y)
        axes.set_xlabel(_AXES.get(x, title(x)), parse_math=False)
        axes.set_ylabel(title(y) + " (%)" * (y in FIDELITY), parse_math=False)
        scale(axes, x, y)
    _finish(figure, panels, reports)
    return figure


def _value(point: Point, name: str) -> float:
    return {**point.sampler, **point.figures}.get(name, math.nan)


def _curves(axes: Axes, reports: Sequence[Report], x: str, y: str) -> list[Label]:
    """Draw every curve, and return a label for each point. A run has one colour and one marker in all plots."""
    labels, collapsed = [], []
    for number, report in enumerate(reports):
        curves = cost_curves(report) if x in _COSTS else report.curves(report.along)
        curves = swept_curves(report) if x == report.entropy else curves
        for index, (settings, curve) in enumerate(curves.items()):
            colour, marker, dashes = _style([other.family for other in reports], number, index)
            points = [point for point in curve if y in point.figures]
            name = f"{report.title if len(reports) > 1 or not settings else ''} {settings}".strip()
            name = " " + "\n ".join(textwrap.wrap(name, 36))  # the space keeps a name that starts with "_" listed
            xs, ys = ([_value(point, axis) for point in points] for axis in (x, y))
            if len(points) == 1 and math.isnan(xs[0]):  # such as another system's outputs, whose cost is unknown
                axes.axhline(ys[0], color=colour, linestyle="--", label=name + " (collapsed)" * points[0].collapsed)
                continue
            x_errors, y_errors = ([point.errors.get(axis, 0) for point in points] for axis in (x, y))
            x_errors = [0] * len(xs) if x in _COSTS else x_errors  # a bar that reaches zero would rule out a log axis
            style: dict[str, Any] = {"marker": marker, "markersize": 5, "color": colour, "elinewidth": 0.8}
            style["fillstyle"] = "none" if index and len(reports) > 1 else "full"
            axes.errorbar(xs, ys, y_errors, x_errors, linestyle=dashes if len(xs) > 1 else "", label=name, **style)
            spots = list(zip(xs, ys, strict=True))
            collapsed += [spot for point, spot in zip(points, spots, strict=True) if point.collapsed]
            if along := replace(report, points=points).varied:
                labels += [(label(p.sampler, along), spot, colour) for p, spot in zip(points, spots, strict=True)]
    if collapsed:
        axes.plot(*zip(*collapsed, strict=True), "x", color="black", markersize=11, zorder=5, label="collapsed")
    return labels


def _style(families: Sequence[str], run: int, curve: int) -> tuple[str, str, str]:
    """A colour, a marker and dashes. Among several families a colour stands for one, so a student has its teacher's."""
    counts = Counter(families)
    number = run if len(families) > 1 else curve
    colour, dashes = number, number // len(COLOURS) if len(families) > 1 else 0
    if 1 < len(counts) <= len(COLOURS) and max(counts.values()) <= len(_DASHES):
        colour, dashes = list(counts).index(families[run]), families[:run].count(families[run])
    return COLOURS[colour % len(COLOURS)], MARKERS[number % len(MARKERS)], _DASHES[(dashes + curve) % len(_DASHES)]


def _published(axes: Axes, reports: Sequence[Report], x: str, y: str) -> None:
    systems: dict[str, list[tuple[float, float]]] = {}
    protocols = [(report.protocol, tokenizer_of(report)) for report in reports if report.points[0].sampler]
    protocols = protocols or [(reports[0].protocol, None)]  # other systems' outputs alone
    if len({paper_task(*protocol) for protocol in protocols}) == 1:
        for result in published(*protocols[0]):
            if (at := result.sampler.get(x) or result.figures.get(x)) and y in result.figures:
                systems.setdefault(result.system, []).append((at, result.figures[y]))
    highest = 2 * axes.dataLim.ymax
    for (system, spots), marker in zip(systems.items(), cycle("v^<>PhXdp"), strict=False):
        if x in _COSTS:  # a sweep at one cost would be a column of points
            spots = [spot for spot in spots if [at for at, _ in spots].count(spot[0]) == 1]
        else:  # one-step results in the thousands would flatten everything else
            spots = [spot for spot in spots if spot[1] <= highest]
        if spots:
            name = f"{system} (published)"
            axes.plot(*zip(*spots, strict=True), marker, color="grey", fillstyle="none", ms=4, zorder=1, label=name)


def scale(axes: Axes, x: str, y: str) -> None:
    axes.grid(alpha=0.25)
    axes.margins(0.08)
    if y == "valid":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    for axis, name, (low, high) in (axes.xaxis, x, axes.dataLim.intervalx), (axes.yaxis, y, axes.dataLim.intervaly):
        if name.endswith("entropy") and 0 <= high - low < 0.04 * high:  # a narrow axis would show noise as a trend
            (axes.set_xlim if axis is axes.xaxis else axes.set_ylim)(0.98 * low, 1.02 * high)
        if name in ("gen_ppl", *_COSTS) and 0 < 4 * low <= high:
            (axes.set_xscale if axis is axes.xaxis else axes.set_yscale)("log")
            room = 30 if axis is axes.xaxis else 1000  # the widest ratio at which three labels a decade stay apart
            ticks = (1, 2, 5) if high < room * low else (1, 3) if high < 10 * room * low else (1,)
            axis.set_major_locator(LogLocator(2) if name == "steps" else LogLocator(subs=ticks))
            axis.set_major_formatter(_PLAIN)
            axis.set_minor_formatter(NullFormatter())


def _finish(figure: Figure, panels: Sequence[Axes], reports: Sequence[Report]) -> None:
    entries = {name: line for axes in panels for line, name in zip(*axes.get_legend_handles_labels(), strict=True)}
    names = sorted(entries, key=lambda name: not name.startswith(" "))  # the runs first
    if entries:
        _legend(figure, [entries[name] for name in names], [f" {name.strip()}" for name in names])
    counts = " or ".join(f"{count:,}" for count in sorted({report.protocol.samples for report in reports}))
    step = f"Step {reports[0].step:,}: " if len(reports) == 1 else ""
    notes = [note.replace("±", "A bar") for note in spread_notes(reports)] + overlap_notes(reports)
    notes += fidelity_notes(reports) * (len(panels) > 2)
    heading = [f"{step}{counts} samples a point, rows of {reports[0].protocol.length} tokens"]
    heading += [line for note in notes for line in textwrap.wrap(note, 90)]
    figure.suptitle("\n".join(heading), fontsize=10, parse_math=False)
    figure.set_figheight(figure.get_figheight() + 0.17 * len(heading))


def _legend(figure: Figure, lines: Sequence[Artist], names: Sequence[str]) -> None:
    """Below the plot, in as many columns as fit. The figure grows by its height."""

    def in_columns(count: int) -> Legend:
        legend = figure.legend(lines, names, loc="outside lower center", ncols=count, frameon=False, **_LEGEND)
        for text in legend.get_texts():
            text.set_parse_math(False)  # a run's name may hold a dollar sign
        return legend

    single = in_columns(1)
    count = max(1, int(figure.bbox.width // (single.get_window_extent().width + 0.1 * DPI)))
    single.remove()
    figure.set_figheight(figure.get_figheight() + in_columns(count).get_window_extent().height / DPI)
