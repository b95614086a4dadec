"""Reports as Markdown tables, which read in a terminal and in TensorBoard alike."""

import re
from collections.abc import Sequence

from elf_lightning.evaluation.comparison import cost_curves, frontier_curves, gen_ppl_at, matched_entropies
from elf_lightning.evaluation.report import Report
from elf_lightning.evaluation.scores import LABELS, Figures, in_order, title

_SHARES = ("valid", "repeated_4grams", "distinct", "empty")
_DIGITS = {"passes": ".0f", "seconds_per_sample": ".3g", "entropy": ".3f"}


def literal(text: str) -> str:
    """Text that Markdown shows as it is, on one line."""
    return re.sub(r"[&<>\\`*_\[\]|#~!$:]", lambda mark: f"&#{ord(mark[0])};", " ".join(text.split()))


def table(header: Sequence[str], rows: Sequence[Sequence[str]], aligned: bool = True) -> str:
    widths = [max(map(len, column)) if aligned else 3 for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def cell(name: str, figures: Figures, errors: Figures | None = None) -> str:
    if name not in figures:
        return "–"
    digits = ".1%" if name in _SHARES else _DIGITS.get(name, ".2f" if name in LABELS else ".4g")
    error = (errors or {}).get(name) if name not in ("passes", "seconds_per_sample") else None
    return format(figures[name], digits) + ("" if error is None else f" ± {error:{digits}}")


def _columns(reports: Sequence[Report]) -> list[str]:
    present = in_order(name for report in reports for name in report.figure_names)
    return [name for name in present if name != "word_entropy" or "entropy" not in present]


def overlap_note(reports: Sequence[Report]) -> str:
    """A paragraph to follow a table, if any of its figures come from rows that were trained on."""
    sentences = [
        f"{r.name} was trained on {100 * r.trained_share:.3g}% of the rows that it is scored on."
        for r in reports
        if r.trained_share
    ]
    return "\n\n" + " ".join(sentences) if sentences else ""


def points_table(report: Report) -> str:
    names, best, rows = _columns([report]), report.best(), []
    for point in (point for curve in report.curves(report.along).values() for point in curve):
        note = "collapsed" if point.collapsed else "best" if point is best and len(report.points) > 1 else ""
        rows.append([report.label(point), *(cell(name, point.figures, point.errors) for name in names), note])
    if report.real:
        rows.append(["real text", *(cell(name, report.real) for name in names), ""])
    return table(["Sampler", *(title(name) for name in names), ""], rows) + overlap_note([report])


def runs_table(reports: Sequence[Report]) -> str:
    """Each run's best sound point, and what the run cost with all that came before it."""
    first = reports[0]
    names = [
        name for name in dict.fromkeys([first.protocol.quality, "gen_ppl", first.entropy]) if name in _columns(reports)
    ]
    rows = []
    for report in reports:
        best = report.best()
        figures = [cell(name, best.figures, best.errors) if best else "–" for name in names]
        costs = [_cost(report.cost, name) for name in ("tokens", "operations")]
        rows.append([report.name, report.label(best) if best else "all collapsed", *figures, *costs])
    return table(
        ["Run", "Best sampler", *(title(name) for name in names), "Training tokens", "Operations"], rows
    ) + overlap_note(reports)


def _cost(cost: dict[str, float], name: str) -> str:
    if name not in cost:
        return "unknown"
    earlier = cost.get(f"earlier_{name}")
    return f"{cost[name]:.3g}" + (
        " + unknown earlier" if earlier is None else f" + {earlier:.3g} earlier" if earlier else ""
    )


def matched_table(reports: Sequence[Report], entropies: Sequence[float] = ()) -> str | None:
    """Gen. PPL at matched entropy. A dash marks an entropy that a curve did not reach."""
    curves = {name: points for name, points in frontier_curves(reports).items() if len(points) > 1}
    entropies = entropies or matched_entropies(curves)
    if not entropies or not curves:
        return None
    rows = []
    for name, points in curves.items():
        values = [gen_ppl_at(points, entropy) for entropy in entropies]
        rows.append([name, *("–" if value is None else f"{value:.1f}" for value in values)])
    return table(["Gen. PPL at entropy", *(f"{entropy:g}" for entropy in entropies)], rows) + overlap_note(reports)


def steps_table(reports: Sequence[Report]) -> str:
    """Quality against steps, each with its entropy. A sampler that has no steps stands under its network passes."""
    quality, entropy = reports[0].protocol.quality, reports[0].entropy
    curves = {
        f"{report.name} {label}".strip(): {
            p.sampler.get("steps") or round(p.figures.get("passes", 0)): (
                f"{cell(quality, p.figures)} ({cell(entropy, p.figures)}){' collapsed' * p.collapsed}"
            )
            for p in points
        }
        for report in reports
        for label, points in cost_curves(report).items()
    }
    steps = sorted({count for cells in curves.values() for count in cells})
    rows = [[name, *(cells.get(count, "") for count in steps)] for name, cells in curves.items()]
    header = [f"{title(quality)} ({title(entropy).lower()}) at steps", *map(str, steps)]
    return table(header, rows) + overlap_note(reports)
