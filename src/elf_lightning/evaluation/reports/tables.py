"""What the tables of one run, and of several, hold."""

from collections.abc import Callable, Sequence
from pathlib import Path

from elf_lightning.evaluation.metrics.references import Interval
from elf_lightning.evaluation.metrics.scores import (
    FEATURE_TOKENS,
    FIDELITY,
    LABELS,
    MAUVE_SCALING,
    Figures,
    in_order,
    title,
)
from elf_lightning.evaluation.reports.frontier import cost_curves, gen_ppl_at, matched_entropies, swept_curves
from elf_lightning.evaluation.reports.markup import Table
from elf_lightning.evaluation.reports.report import Curves, Point, Report, differing_settings

_SHARES = ("valid", "copied", "repeated_4grams", "distinct", "empty")
_DIGITS = {"passes": ".0f", "seconds_per_sample": ".3g", "entropy": ".3f", "self_bleu": ".1f"}
_DIGITS |= {"mauve": ".3f", "mauve_spread": ".3f"}
# These take room in a table only where a point has collapsed.
_SYMPTOMS = ("repeated_4grams", "distinct", "empty")


def cell(name: str, figures: Figures, errors: Figures | None = None) -> str:
    if name not in figures:
        return "–"
    digits = ".1%" if name in _SHARES else _DIGITS.get(name, ".2f" if name in LABELS else ".4g")
    error = (errors or {}).get(name) if name not in ("passes", "seconds_per_sample") else None
    return format(figures[name], digits) + ("" if error is None else f" ± {error:{digits}}")


def _columns(reports: Sequence[Report], with_symptoms: bool) -> list[str]:
    present = in_order(name for report in reports for name in report.figure_names)
    hidden = {*(() if with_symptoms else _SYMPTOMS), "word_entropy" if "entropy" in present else ""}
    return [name for name in present if name not in hidden]


def _cells(point: Point, names: Sequence[str]) -> list[str]:
    return [cell(name, point.figures, point.errors) for name in names]


def _mark(point: Point) -> str:
    return f"collapsed: {', '.join(point.marks)}" if point.marks else "collapsed" * point.collapsed


def _sampler(report: Report, point: Point) -> str:
    return f"{(report.sampler_class or '').rpartition('.')[2]} {report.label(point)}".strip()


def overlap_notes(reports: Sequence[Report]) -> list[str]:
    return [
        f"{report.name} was trained on {100 * report.trained_share:.3g}% of the rows that it is scored on."
        for report in reports
        if report.trained_share
    ]


def spread_notes(reports: Sequence[Report]) -> list[str]:
    """What a ± or an error bar stands for."""
    is_grouped = any(report.runs > 1 for report in reports)
    notes = ["± is the standard deviation over training seeds."] * is_grouped
    if any(report.runs == 1 and len(report.seeds) > 1 for report in reports):
        notes.append(f"{'For a single run, ' * is_grouped}± is the standard error over sampling seeds.")
    return notes


def fidelity_notes(reports: Sequence[Report]) -> list[str]:
    """Whose judgements those figures are. Nothing where no run has them."""
    judged = (report.protocol for report in reports if report.protocol.fidelity_judge)
    notes = (f"Fidelity is judged by {Path(p.fidelity_judge or '').name}, against the {p.premise}." for p in judged)
    return list(dict.fromkeys(notes))


def _notes(reports: Sequence[Report]) -> list[str]:
    return fidelity_notes(reports) + spread_notes(reports) + overlap_notes(reports)


def points_table(report: Report) -> Table:
    names, best, rows = _columns([report], any(point.collapsed for point in report.points)), report.best(), []
    for point in (point for curve in report.curves(report.along).values() for point in curve):
        note = "best" if point is best and len(report.points) > 1 else _mark(point)
        rows.append([report.label(point), *_cells(point, names), note])
    if report.real:
        rows.append(["real text", *(cell(name, report.real) for name in names), ""])
    return Table([report.sampler_class or "Sampler", *map(title, names), ""], rows, _notes([report]))


def runs_table(reports: Sequence[Report]) -> Table:
    """Each run's best sound point, and what its training cost. A run without one stands with its own sampler."""
    names, rows = _columns(reports, with_symptoms=False), []
    for report in reports:
        point = report.best() or report.points[0]
        costs = [_cost(report.cost, name) for name in ("tokens", "operations")]
        rows.append([report.title, _sampler(report, point), *_cells(point, names), *costs, _mark(point)])
    reals = (report.real for report in reports if report.protocol.task == "text" or "entailed" in report.real)
    if real := next(filter(None, reals), None):
        rows.append(["real text", "", *(cell(name, real) for name in names), "", "", ""])
    header = ["Run", "Best sampler", *map(title, names), "Training tokens", "Operations", ""]
    return Table(header, rows, _protocol_notes(reports, names) + _notes(reports))


def settings_table(reports: Sequence[Report]) -> Table | None:
    """A column for each setting in which the runs differ."""
    columns = differing_settings(reports)
    rows = [[report.title, *(_setting(key, columns[key][i]) for key in columns)] for i, report in enumerate(reports)]
    return Table(["Run", *(key.removesuffix(".class_path") for key in columns)], rows) if columns else None


def _setting(key: str, value: object) -> str:
    if value is None:
        return "default" if key.endswith("class_path") else "null"
    return "–" if value is ... else f"{value:.10g}" if type(value) is float else str(value)


def _protocol_notes(reports: Sequence[Report], names: Sequence[str]) -> list[str]:
    """How the figures were taken, and which of them cannot be compared. A table travels without its runs."""
    protocol, counts = reports[0].protocol, sorted({report.protocol.samples for report in reports})
    data = {report.protocol.data for report in reports if report.real}
    unchecked = [report.name for report in reports if "copied" not in report.figure_names]
    real_texts = " or ".join(sorted({f"{report.real.get('texts', 0):,.0f}" for report in reports if report.real}))
    notes = {
        f"{' or '.join(f'{count:,}' for count in counts)} samples a point, in rows of {protocol.length} tokens.": True,
        f"The data is {protocol.data}.": len(data) == 1 and "#" in (protocol.data or ""),
        f"The judge is {Path(protocol.judge or '').name}.": protocol.judge,
        f"MAUVE takes its features at up to {FEATURE_TOKENS} tokens, with scaling {MAUVE_SCALING}, "
        f"against {real_texts} real texts.": "mauve" in names,
        "MAUVE and self-BLEU compare only at equal numbers of samples.": len(counts) > 1,
        "The runs were held against different real texts. The last row is the first of those.": len(data) > 1,
        f"Not checked for copying the training data: {', '.join(unchecked)}.": unchecked and protocol.task == "text",
    }
    return [" ".join(note for note, applies in notes.items() if applies)]


def _cost(cost: dict[str, float], name: str) -> str:
    if name not in cost:
        return "–"
    earlier = cost.get(f"earlier_{name}")
    return f"{cost[name]:.3g}" + (
        " + unknown earlier" if earlier is None else f" + {earlier:.3g} earlier" * bool(earlier)
    )


def _named_curves(reports: Sequence[Report], curves_of: Callable[[Report], Curves]) -> Curves:
    return {f"{report.title} {name}".strip(): curve for report in reports for name, curve in curves_of(report).items()}


def matched_table(reports: Sequence[Report], entropies: Sequence[float] = ()) -> Table | None:
    """Gen. PPL of every curve at the same entropies, if there are any to compare at."""
    curves = _named_curves(reports, swept_curves)
    entropies = entropies or matched_entropies(curves)
    if not entropies:
        return None
    rows = []
    for name, points in curves.items():
        values = [gen_ppl_at(points, entropy) for entropy in entropies]
        rows.append([name, *("–" if value is None else f"{value:.1f}" for value in values)])
    return Table(["Gen. PPL at entropy", *(f"{entropy:g}" for entropy in entropies)], rows, overlap_notes(reports))


def steps_table(reports: Sequence[Report]) -> Table:
    """Quality against steps, each with its entropy. A step costs more in some families, so those get their costs."""
    if len({report.family for report in reports if report.points[0].sampler}) > 1 or fidelity_notes(reports):
        return _costs_table(reports)
    quality, entropy = reports[0].quality, reports[0].entropy

    def summary(point: Point) -> str:
        mark = " collapsed" * point.collapsed
        return f"{cell(quality, point.figures, point.errors)} ({cell(entropy, point.figures)}){mark}"

    sampled = [report for report in reports if "passes" in report.figure_names]
    curves = {
        name: {point.sampler.get("steps") or round(point.figures["passes"]): summary(point) for point in points}
        for name, points in _named_curves(sampled, cost_curves).items()
    }
    steps = sorted({count for cells in curves.values() for count in cells})
    rows = [[name, *(cells.get(count, "") for count in steps)] for name, cells in curves.items()]
    header = [f"{title(quality)} ({title(entropy).lower()}) at steps", *map(str, steps)]
    return Table(header, rows, _notes(reports))


def _costs_table(reports: Sequence[Report]) -> Table:
    names = ["passes", "seconds_per_sample", reports[0].quality, reports[0].entropy]
    names += [name for name in FIDELITY if name not in names and fidelity_notes(reports)]
    rows = [
        [report.title, _sampler(report, point), *_cells(point, names), _mark(point)]
        for report in reports
        for points in cost_curves(report).values()
        for point in points
    ]
    if real := next((report.real for report in reports if "entailed" in report.real), None):
        rows.append(["real text", "", *(cell(name, real) for name in names), ""])
    header = ["Run", "Sampler", "Passes", "Seconds", *map(title, names[2:]), ""]
    return Table(header, rows, ["Passes and seconds are per sample.", *_notes(reports)])


def bootstrap_table(reports: Sequence[Report], intervals: Sequence[dict[str, Interval]]) -> Table:
    rows = [[report.name] for report in reports]
    for row, by_figure in zip(rows, intervals, strict=True):
        for score, margin, p_value in by_figure.values():
            row += [f"{score:.2f} ± {margin:.2f}", "" if p_value is None else f"{p_value:.3f}"]
    note = (
        f"± is half of the 95% interval over resampled rows, and p tests the difference from {reports[0].name}. "
        "Neither covers the training seed."
    )
    header = ["Paired bootstrap", *(heading for name in intervals[0] for heading in (title(name), "p"))]
    return Table(header, rows, [note, *overlap_notes(reports)])
