"""Frontiers, and quality against steps and seconds, for one run or several."""

import math
from collections.abc import Sequence
from itertools import cycle, product
from pathlib import Path

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from elf_lightning.atomic import replacing
from elf_lightning.evaluation.comparison import cost_curves
from elf_lightning.evaluation.labels import label
from elf_lightning.evaluation.published import published
from elf_lightning.evaluation.report import Point, Report
from elf_lightning.evaluation.scores import title

_NAMES = ("frontier", "quality", "steps", "passes", "seconds")
_PLAIN = FuncFormatter(lambda value, _: f"{value:,.0f}" if value >= 1000 else f"{value:g}")


def draw(reports: Sequence[Report]) -> dict[str, Figure]:
    """The plots that these reports have points for, by name."""
    protocol, figures = reports[0].protocol, {}
    if protocol.judge:
        figures["frontier"] = _frontier(reports)
    if protocol.quality != "gen_ppl":
        swept = {report.along for report in reports}
        figures["quality" if protocol.judge else "frontier"] = _against(
            reports, (len(swept) == 1 and swept.pop()) or "passes"
        )
    if len(reports) > 1 or "steps" in reports[0].varied:
        if all("steps" in report.points[0].sampler for report in reports):
            figures["steps"] = _against(reports, "steps")
        if len(reports) > 1:
            figures["passes"] = _against(reports, "passes")
        figures["seconds"] = _against(reports, "seconds_per_sample")
    return figures


def save(figures: dict[str, Figure], folder: Path) -> None:
    """Also removes what an earlier evaluation drew and this one does not, so that a folder shows one evaluation."""
    for name in _NAMES - figures.keys():
        (folder / f"{name}.png").unlink(missing_ok=True)
    for name, figure in figures.items():
        with replacing(folder / f"{name}.png") as file:
            figure.savefig(file, format="png")


def _frontier(reports: Sequence[Report]) -> Figure:
    figure = Figure(figsize=(8.5, 5), dpi=110, layout="constrained")
    axes, protocol = figure.subplots(), reports[0].protocol
    _curves(axes, reports, "entropy", "gen_ppl")
    if real := next((report.real for report in reports if "gen_ppl" in report.real), None):
        axes.plot(real["entropy"], real["gen_ppl"], "*", color="black", markersize=14, label="held-out real text")
    _published(axes, reports, "entropy", "gen_ppl")
    axes.set_xlabel("Entropy in nats (higher is more varied)")
    axes.set_ylabel(f"Gen. PPL under {Path(protocol.judge or '').name} (lower is better)", parse_math=False)
    _scale(axes, "entropy", "gen_ppl")
    _name_points(axes, reports)
    return _finish(figure, axes, reports)


def _name_points(axes: Axes, reports: Sequence[Report]) -> None:
    """Write each point's setting beside it, unless that would cover an earlier one's."""
    axes.autoscale_view()
    taken: list[tuple[float, float]] = []
    for report, point in ((r, p) for r in reports for p in r.points if "gen_ppl" in p.figures):
        spot = (point.figures["entropy"], point.figures["gen_ppl"])
        x, y = axes.transData.transform(spot)
        if all(abs(x - other_x) > 45 or abs(y - other_y) > 14 for other_x, other_y in taken):
            taken.append((x, y))
            text = label(point.sampler, [report.along or ""])
            axes.annotate(text, spot, xytext=(6, 5), textcoords="offset points", fontsize=8)


def _against(reports: Sequence[Report], x: str) -> Figure:
    """Two panels, so that quality is never seen without its entropy."""
    figure = Figure(figsize=(11, 4.4), dpi=110, layout="constrained")
    panels = figure.subplots(1, 2)
    for axes, y in zip(panels, (reports[0].protocol.quality, reports[0].entropy), strict=True):
        _curves(axes, reports, x, y)
        if y in reports[0].real:
            axes.axhline(reports[0].real[y], color="black", linestyle=":", label="held-out real text")
        if x in ("steps", "passes"):
            _published(axes, reports, x, y)
        axes.set(xlabel=title(x), ylabel=title(y))
        _scale(axes, x, y)
    return _finish(figure, panels[1], reports)


def _value(point: Point, name: str) -> float:
    return {**point.sampler, **point.figures}.get(name, math.nan)


def _curves(axes: Axes, reports: Sequence[Report], x: str, y: str) -> None:
    styles = cycle(product("osD^", map(colormaps["tab10"], range(10))))
    collapsed = []
    for report in reports:
        is_cost = x in ("steps", "passes", "seconds_per_sample")
        for settings, curve in (cost_curves(report) if is_cost else report.curves(report.along)).items():
            points = [point for point in curve if y in point.figures]
            marker, colour = next(styles)
            name = f"{report.name if len(reports) > 1 or not settings else ''} {settings}".strip()
            x_errors, y_errors = ([point.errors.get(axis, 0) for point in points] for axis in (x, y))
            xs, ys = ([_value(point, axis) for point in points] for axis in (x, y))
            axes.errorbar(xs, ys, y_errors, x_errors, marker=marker, markersize=5, color=colour, label=name)
            collapsed += [(_value(point, x), _value(point, y)) for point in points if point.collapsed]
    if collapsed:
        axes.plot(*zip(*collapsed, strict=True), "x", color="red", markersize=12, mew=2, zorder=5, label="collapsed")


def _published(axes: Axes, reports: Sequence[Report], x: str, y: str) -> None:
    systems: dict[str, list[tuple[float, float]]] = {}
    if all(published(report.protocol) for report in reports):
        for result in published(reports[0].protocol):
            if (at := result.sampler.get(x) or result.figures.get(x)) and y in result.figures:
                systems.setdefault(result.system, []).append((at, result.figures[y]))
    for (system, spots), marker in zip(systems.items(), cycle("v^<>PhX"), strict=False):
        name = f"{system} (published)"
        axes.plot(*zip(*spots, strict=True), marker, color="grey", fillstyle="none", markersize=5, label=name)


def _scale(axes: Axes, x: str, y: str) -> None:
    axes.grid(alpha=0.25)
    axes.margins(0.08)
    if y == "valid":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    for axis, name, (low, high) in (axes.xaxis, x, axes.dataLim.intervalx), (axes.yaxis, y, axes.dataLim.intervaly):
        if name.endswith("entropy") and 0 <= high - low < 0.04 * high:  # a narrow axis would show noise as a trend
            (axes.set_xlim if axis is axes.xaxis else axes.set_ylim)(0.98 * low, 1.02 * high)
        if name in ("gen_ppl", "steps", "passes", "seconds_per_sample") and 0 < 4 * low <= high:
            (axes.set_xscale if axis is axes.xaxis else axes.set_yscale)("log")
            few_decades = high < 1000 * low
            axis.set_major_locator(
                LogLocator(2) if name == "steps" else LogLocator(subs=(1, 2, 5) if few_decades else (1,))
            )
            axis.set_major_formatter(_PLAIN)
            axis.set_minor_formatter(NullFormatter())


def _finish(figure: Figure, axes: Axes, reports: Sequence[Report]) -> Figure:
    handles, labels = axes.get_legend_handles_labels()
    if handles:
        for text in figure.legend(handles, labels, loc="outside right center", fontsize=8, frameon=False).get_texts():
            text.set_parse_math(False)  # a run's name may hold a dollar sign
    report = reports[0]
    counts = " or ".join(f"{count:,}" for count in sorted({report.protocol.samples for report in reports}))
    step = f"Step {report.step:,}: " if len(reports) == 1 else ""
    seeds = ", mean and standard error over seeds" if any(len(report.seeds) > 1 for report in reports) else ""
    figure.suptitle(f"{step}{counts} samples a point, rows of {report.protocol.length} tokens{seeds}", fontsize=10)
    return figure
