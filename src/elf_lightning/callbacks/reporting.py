"""An evaluation's result, to the run's folder, the loggers and the terminal."""

import re
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

from lightning.pytorch import Trainer

from elf_lightning import __version__
from elf_lightning.callbacks.dashboard import log_evaluation
from elf_lightning.evaluation.evaluator import Evaluator
from elf_lightning.evaluation.examples import Record
from elf_lightning.evaluation.metrics.scores import Figures, title
from elf_lightning.evaluation.reports import plots, tables
from elf_lightning.evaluation.reports.formats import read_fingerprint, write_result
from elf_lightning.evaluation.reports.markup import Table
from elf_lightning.evaluation.reports.published import paper_figures, tokenizer_of
from elf_lightning.evaluation.reports.report import REPORT, Report
from elf_lightning.evaluation.reports.runs import EVALUATIONS, METRICS
from elf_lightning.training.module import LanguageModel
from elf_lightning.weights.fingerprint import Fingerprint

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


def publish(trainer: Trainer, evaluator: Evaluator, report: Report, folder: Path, paper_system: str | None) -> None:
    """`folder` keeps this evaluation. The run's own folder shows the latest frontier, and the latest test's metrics."""
    if not trainer.is_global_zero:
        return
    root, split, figures = folder.parents[1], evaluator.split, plots.draw([report])
    # A test does not take the place of the frontier from training.
    is_frontier = split == "validation" or not (root / REPORT).exists() or _shows_a_test(root)
    for target in (folder, root) if is_frontier else (folder,):
        plots.save(figures, target)
        report.save(target)
    if trainer.state.fn != "fit":
        for target in (folder, root) if split == "test" else (folder,):
            write_result(target / METRICS, _metrics(evaluator, report, paper_system))
    log_evaluation(
        trainer.loggers, report, "samples" if split == "validation" else "test", figures, evaluator.shown, folder.name
    )


def _metrics(evaluator: Evaluator, report: Report, paper_system: str | None) -> Figures:
    """The figures of the model's own sampler, with all that is needed to read them."""
    model, point = evaluator.model, report.points[0]
    facts: Figures = {"collapsed": point.collapsed, "marks": point.marks, "trained_share": report.trained_share}
    facts |= {"errors": point.errors, "step": report.step, "sampler": point.sampler, "release": __version__}
    facts |= {"protocol": asdict(report.protocol), "real": report.real, "cost": report.cost}
    facts |= {"fingerprint": asdict(report.fingerprint), "paper": _paper_figures(report, paper_system) or None}
    facts |= {"scored_on": model.data.origin(evaluator.split)[0], "settings": model.describe().settings}
    facts |= {"finished_at": datetime.now(UTC).isoformat(timespec="microseconds")}
    return point.figures | evaluator.signatures | model.held_out_losses | facts


def _paper_figures(report: Report, system: str | None) -> Figures:
    figures = paper_figures(report.protocol, system, report.points[0].sampler, tokenizer_of(report))
    return {} if report.sampler_class else figures


def _shows_a_test(root: Path) -> bool:
    if not (root / METRICS).exists() or (root / "checkpoints").exists():
        return False
    return read_fingerprint(root / METRICS).repeats(read_fingerprint(root / REPORT))


def progress_line(report: Report) -> str:
    point = report.points[0]
    names = [name for name in dict.fromkeys([report.quality, report.entropy]) if name in point.figures]
    figures = [f"{title(name)} {tables.cell(name, point.figures)}" for name in names]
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
    if paper := _paper_figures(report, paper_system):
        rows = [
            [title(name), tables.cell(name, report.points[0].figures), f"{value:g}"] for name, value in paper.items()
        ]
        lines += ["", Table(["", "Ours", f"The paper's {paper_system}"], rows).text()]
    if all(point.figures.get("empty") == 1 for point in report.points):
        lines += ["", _ALL_EMPTY]
    return "\n".join(lines)


def _short(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= 300 else text[:300] + "…"
