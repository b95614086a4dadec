"""A report's points as curves, and Gen. PPL along them at a given entropy."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from elf_lightning.evaluation.reports.report import Curves, Point, Report, label


def swept_curves(report: Report) -> Curves:
    """A run's curves, by the settings that tell them apart. Points left over from another grid form their own."""
    curves = report.curves(report.along)
    lines = {name: points for name, points in curves.items() if len(points) > 1}
    rest = replace(report, points=[points[0] for points in curves.values() if len(points) == 1])
    if not lines or len(rest.points) < 2:
        return curves
    fixed = [name for name in report.varied if name != rest.along]
    return lines | {label(points[0].sampler, fixed): points for points in rest.curves(rest.along).values()}


def cost_curves(report: Report) -> Curves:
    """The curves over sampling steps. A run that swept something else stands here with its own sampler."""
    if "steps" not in report.varied:
        return {"": report.points[:1]}
    return {
        name: points
        for name, points in report.curves("steps").items()
        if len(points) > 1 or points[0] is report.points[0]
    }


def _sound(points: Sequence[Point]) -> list[Point]:
    return [point for point in points if not point.collapsed and "gen_ppl" in point.figures]


def gen_ppl_at(points: Sequence[Point], entropy: float) -> float | None:
    """Interpolate log Gen. PPL between neighbouring points of a curve. None outside the entropies it reached."""
    values = [point.figures["gen_ppl"] for point in _sound(points) if point.figures["entropy"] == entropy]
    for pair in pairwise(points):
        if len(_sound(pair)) == 2:
            (x0, y0), (x1, y1) = sorted((p.figures["entropy"], math.log(p.figures["gen_ppl"])) for p in pair)
            if x0 < entropy < x1:
                values.append(math.exp(y0 + (y1 - y0) * (entropy - x0) / (x1 - x0)))
    return min(values, default=None)


def matched_entropies(curves: Curves) -> list[float]:
    """Three entropies in the range that all curves reach. Where they share none, five over all of them."""
    reached = [span for points in curves.values() if len(span := [p.figures["entropy"] for p in _sound(points)]) > 1]
    if not reached:
        return []
    low, high, count = max(map(min, reached)), min(map(max, reached)), 3
    if low >= high:
        low, high, count = min(map(min, reached)), max(map(max, reached)), 5
    return sorted({round(low + (high - low) * (i + 0.5) / count, 3) for i in range(count)})
