"""The comparison of several runs, and of other systems' outputs, as plots and tables in a folder."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from elf_lightning.data.reading import grammar
from elf_lightning.data.writing_tables import spreadsheet
from elf_lightning.evaluation.metrics.references import against_references, paired_bootstrap, paired_exact_match
from elf_lightning.evaluation.metrics.scores import FIDELITY, JUDGED, Figures, variety, verdict_shares
from elf_lightning.evaluation.outputs import Scorer, best_device, in_order_of, read_column
from elf_lightning.evaluation.reports import plots, tables
from elf_lightning.evaluation.reports.markup import Table
from elf_lightning.evaluation.reports.report import Point, Protocol, Report, rows_of
from elf_lightning.evaluation.reports.runs import REAL, Run, over_training_seeds
from elf_lightning.runtime.atomic import write_text
from elf_lightning.runtime.errors import ElfError, require

#: Another system's name, and its outputs.
Outputs = dict[str, list[str]]


def compare(
    runs: Sequence[Run],
    folder: Path,
    others: Sequence[Path] = (),
    entropies: Sequence[float] = (),
    train: Sequence[str] = (),
) -> str:
    """Write the comparison, and return it for the terminal.

    `others` are files of other systems' outputs, and `train` the texts that those must not copy.
    """
    singles = _on_common_ground([run.report for run in runs])
    runs = [run._replace(report=report) for run, report in zip(runs, singles, strict=True)]
    _require_comparable(singles)
    protocol = singles[0].protocol
    require(protocol.judge or not entropies, "--entropy compares Gen. PPL, and these runs were scored without a judge.")
    samples = next(filter(None, map(Run.samples_file, runs)), None) if protocol.task == "pairs" else None
    references = read_column(samples, None, "reference") if samples else []
    outputs = _read_others(others, {report.name for report in singles}, samples, protocol.task)
    scored = _score_others(outputs, runs, samples, references, train)
    reports = over_training_seeds(singles) + scored
    candidates = [
        tables.runs_table(reports),
        tables.settings_table(reports),
        tables.matched_table(reports, entropies) if protocol.judge else None,
        tables.steps_table(reports) if any("steps" in report.varied for report in reports) else None,
        _bootstrap(runs, scored, outputs, references),
    ]
    parts, figures = [table for table in candidates if table], plots.draw(reports)
    plots.save(figures, folder, ("png", "pdf", "svg"))
    write_text(folder / "comparison.md", "\n\n".join(table.markdown() for table in parts) + "\n")
    write_text(folder / "comparison.tex", "\n\n".join(table.latex() for table in parts) + "\n")
    write_text(folder / "comparison.csv", spreadsheet(rows_of(reports, named=True)))
    plotted = ", ".join(str(folder / f"{name}.png") for name in figures)
    written = f"Plots, also as PDF and SVG: {plotted}\nTables: {folder / 'comparison.md'}, also as CSV and LaTeX"
    return "\n\n".join([*(table.text() for table in parts), written])


def _on_common_ground(reports: Sequence[Report]) -> list[Report]:
    """Runs with different judges lose their judges' figures, unless they are ranked by one."""
    protocols = [report.protocol for report in reports]
    if len({protocol.judge for protocol in protocols}) > 1 and protocols[0].quality not in JUDGED:
        reports = [_without(report, JUDGED, replace(report.protocol, judge=None)) for report in reports]
    fidelities = {(protocol.fidelity_judge, protocol.premise) for protocol in protocols if protocol.fidelity_judge}
    if len(fidelities) > 1 and protocols[0].quality not in FIDELITY:
        reports = [_without(r, FIDELITY, replace(r.protocol, fidelity_judge=None, premise=None)) for r in reports]
    return list(reports)


def _without(report: Report, names: Sequence[str], protocol: Protocol) -> Report:
    def rest(figures: Figures) -> Figures:
        return {name: value for name, value in figures.items() if name not in names}

    points = [replace(point, figures=rest(point.figures), errors=rest(point.errors)) for point in report.points]
    return replace(report, protocol=protocol, points=points, real=rest(report.real))


def _require_comparable(reports: Sequence[Report]) -> None:
    first = reports[0]
    for report in reports[1:]:
        if name := first.protocol.conflict_with(report.protocol):
            values = " and ".join(str(getattr(side.protocol, name)) for side in (first, report))
            raise ElfError(f"{first.name} and {report.name} cannot be compared: their {name} differs ({values}).")


def _read_others(files: Sequence[Path], taken: set[str], samples: Path | None, task: str) -> Outputs:
    outputs = {}
    for file in dict.fromkeys(files):
        texts = read_column(file, None, "generated")
        if task == "pairs":
            if samples is None:
                raise ElfError(f"{file} is scored against the references in the runs' samples, which are gone.")
            texts = in_order_of(read_column(samples, None, "source"), file, texts)
        is_unique = file.stem not in taken and [other.stem for other in files].count(file.stem) == 1
        outputs[file.stem if is_unique else str(file)] = texts
    return outputs


def _score_others(
    outputs: Outputs, runs: Sequence[Run], samples: Path | None, references: list[str], train: Sequence[str]
) -> list[Report]:
    """By the runs' own judges, and against the same real text or references."""
    first, reports = runs[0].report, []
    file = next((run.samples / REAL for run in runs if (run.samples / REAL).is_file()), None)
    real = read_column(file, None, "text") if file and outputs else []
    scorer = cache(lambda count: Scorer(first.protocol.judge, real, count, train))
    fidelity = _fidelity_of(outputs, [run.report.protocol for run in runs], samples)
    for name, texts in outputs.items():
        figures = scorer(len(texts)).score(texts, scorer(len(texts)).judge(texts)) | fidelity.get(name, {})
        figures.pop("scored_tokens", None)
        if references:
            figures.pop("self_bleu", None)
            figures |= against_references(texts, references, answer=first.protocol.answer)
        if first.protocol.quality == "valid":
            figures["valid"] = grammar.valid_share(texts)
        # An older release's figures of the references may have split their words another way.
        real_figures = first.real | variety(references) if references else scorer(len(texts)).real or first.real
        point = Point.over_seeds({}, [figures], real_figures, bool(first.protocol.answer))
        reports.append(Report(name, 0, replace(first.protocol, samples=len(texts)), [point], {}, [0], family=name))
    return reports


def _fidelity_of(outputs: Outputs, protocols: Sequence[Protocol], samples: Path | None) -> dict[str, Figures]:
    """Of each other system, if a run has been scored so."""
    name, premise = next(((p.fidelity_judge, p.premise) for p in protocols if p.fidelity_judge), (None, None))
    if not (outputs and samples and name and premise):
        return {}
    from elf_lightning.evaluation.metrics.fidelity import FidelityJudge  # torch takes seconds

    judge, premises = FidelityJudge(name), [[text] for text in read_column(samples, None, premise)]
    return {system: verdict_shares(judge.score(premises, texts, best_device())) for system, texts in outputs.items()}


def _bootstrap(runs: Sequence[Run], scored: list[Report], outputs: Outputs, references: list[str]) -> Table | None:
    files = [(run.report, file) for run in runs if references and (file := run.samples_file())]
    if not references or len(files) + len(outputs) < 2:
        return None
    systems = [read_column(file, None, "generated") for _, file in files] + list(outputs.values())
    answer = runs[0].report.protocol.answer
    intervals = paired_exact_match(systems, references, answer) if answer else paired_bootstrap(systems, references)
    return tables.bootstrap_table([report for report, _ in files] + scored, intervals)
