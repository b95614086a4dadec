"""An evaluation's result, to the run's folder and to TensorBoard."""

import re
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from elf_lightning import __version__
from elf_lightning.callbacks.dashboard import show_overview
from elf_lightning.evaluation.evaluator import Record
from elf_lightning.evaluation.metrics.scores import LABELS, Figures
from elf_lightning.evaluation.reports import plots, tables
from elf_lightning.evaluation.reports.formats import read_fingerprint, write_result
from elf_lightning.evaluation.reports.markup import Table
from elf_lightning.evaluation.reports.published import paper_figures
from elf_lightning.evaluation.reports.report import REPORT, Report
from elf_lightning.evaluation.reports.runs import EVALUATIONS
from elf_lightning.training.module import LanguageModel
from elf_lightning.weights.fingerprint import Fingerprint

METRICS = "metrics.json"
_ALL_EMPTY = (
    "Every sample is empty: so far the model has learned only that most positions end a text. Train for longer "
    "(--trainer.max_steps), or make the rows no longer than your texts need (--data.length). In a short run, also "
    "leave --ema.warmup on."
)


def results_folder(root: Path, model: LanguageModel, split: str, fingerprint: Fingerprint) -> Path:
    """The run's folder, unless that shows a result that this one must not replace. It then goes beside it."""
    file = root / (METRICS if split == "test" else REPORT)
    shown = read_fingerprint(file) if file.exists() else fingerprint
    if fingerprint.replaces(shown):
        return root
    label, source = type(model.sampler).__name__, model.data.origin(split)[1]
    if source and fingerprint.scoring["evaluation.data"] != shown.scoring["evaluation.data"]:
        label = Path(source.name).stem
    return root / EVALUATIONS / re.sub(r"\W", "-", f"{split}-{label}-{fingerprint.folder_key}")


def publish(
    trainer: Trainer, report: Report, split: str, folder: Path, shown: dict[str, list[Record]], metrics: Figures | None
) -> None:
    """`folder` keeps this evaluation. The run's own folder shows the latest frontier, and the latest test's metrics."""
    if not trainer.is_global_zero:
        return
    root, default, figures = folder.parents[1], report.points[0], plots.draw([report])
    # A test does not take the place of the frontier from training.
    is_frontier = split == "validation" or not (root / REPORT).exists() or _shows_a_test(root)
    for target in (folder, root) if is_frontier else (folder,):
        plots.save(figures, target)
        report.save(target)
    if metrics is not None:
        facts: Figures = {"collapsed": default.collapsed, "marks": default.marks, "trained_share": report.trained_share}
        facts |= {"errors": default.errors, "step": report.step, "sampler": default.sampler, "release": __version__}
        context = {"protocol": asdict(report.protocol), "real": report.real, "cost": report.cost}
        context["fingerprint"] = asdict(report.fingerprint)
        for target in (folder, root) if split == "test" else (folder,):
            write_result(target / METRICS, default.figures | facts | context | metrics)

    section = "samples" if split == "validation" else "test"
    log(trainer, default.figures | {"collapsed": float(default.collapsed)}, section, report.step)
    log(trainer, {name: value for name, value in report.cost.items() if value}, "cost", report.step)
    headline = {report.quality, "gen_ppl", report.entropy}
    for point in report.points[1:]:
        scalars = {f"{name}/{report.label(point)}": value for name, value in point.figures.items() if name in headline}
        log(trainer, scalars, f"{section}_sweep", report.step)
    texts = {f"{section}/table": tables.points_table(report).markdown()}
    texts |= {f"{section}/{label}": _samples_table(records) for label, records in shown.items()}
    samples = [" → ".join(r[key] for key in ("source", "generated") if key in r) for r in next(iter(shown.values()))]
    for logger in trainer.loggers:
        if isinstance(logger, TensorBoardLogger) and split == "validation":
            show_overview(logger, report, samples)
    show(trainer.loggers, {f"{section}/{name}": figure for name, figure in figures.items()}, texts, report.step)


def _shows_a_test(root: Path) -> bool:
    if not (root / METRICS).exists() or (root / "checkpoints").exists():
        return False
    return read_fingerprint(root / METRICS).repeats(read_fingerprint(root / REPORT))


def log(trainer: Trainer, figures: dict[str, float], prefix: str, step: int) -> None:
    for logger in trainer.loggers:
        logger.log_metrics({f"{prefix}/{name}": value for name, value in figures.items()}, step)
        logger.save()


def show(loggers: Iterable[Any], figures: dict[str, Any], texts: dict[str, str], step: int) -> None:
    for logger in loggers:
        if isinstance(logger, TensorBoardLogger):
            for tag, figure in figures.items():
                logger.experiment.add_figure(tag, figure, step, close=False)
            for tag, text in texts.items():
                logger.experiment.add_text(tag, text, step)
            logger.experiment.flush()


def _samples_table(records: list[Record]) -> str:
    columns = {"source": "Source", "generated": "Output", "reference": "Reference"}
    columns = columns if "source" in records[0] else {"generated": "Sample"}
    rows = [[str(record["id"]), *(record[key] for key in columns)] for record in records]
    return Table(["№", *columns.values()], rows).markdown()


def progress_line(report: Report) -> str:
    point = report.points[0]
    names = [name for name in dict.fromkeys([report.quality, report.entropy]) if name in point.figures]
    figures = [f"{LABELS.get(name, name)} {tables.cell(name, point.figures)}" for name in names]
    return f"Step {report.step:,}: {', '.join([*figures, *['collapsed'] * point.collapsed])}"


def summary(report: Report, shown: list[Record], paper_system: str | None = None) -> str:
    """For the terminal."""
    lines = []
    for record in shown[:5]:
        source = f"{_short(record['source'])}\n    → " if "source" in record else ""
        lines.append(f"  {source}{_short(record['generated'])}")
    lines += [
        "",
        f"Step {report.step:,}, {report.protocol.samples:,} samples a point:",
        tables.points_table(report).text(),
    ]
    if not report.sampler_class and (paper := paper_figures(report.protocol, paper_system, report.points[0].sampler)):
        rows = [
            [LABELS[name], tables.cell(name, report.points[0].figures), f"{value:g}"] for name, value in paper.items()
        ]
        lines += ["", Table(["", "Ours", f"The paper's {paper_system}"], rows).text()]
    if all(point.figures.get("empty") == 1 for point in report.points):
        lines += ["", _ALL_EMPTY]
    return "\n".join(lines)


def _short(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= 300 else text[:300] + "…"
