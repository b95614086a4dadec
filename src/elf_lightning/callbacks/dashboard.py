"""What the loggers show of an evaluation."""

import textwrap
import warnings
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, MLFlowLogger, TensorBoardLogger, WandbLogger
from matplotlib.figure import Figure
from tensorboard.plugins.hparams.summary_v2 import hparams_pb

from elf_lightning.evaluation.examples import Record
from elf_lightning.evaluation.metrics.scores import FIDELITY
from elf_lightning.evaluation.reports import plots
from elf_lightning.evaluation.reports.markup import Table
from elf_lightning.evaluation.reports.report import Report
from elf_lightning.evaluation.reports.tables import points_table

_LOSSES = {"train/loss": "Overview/3 training loss", "validation/loss": "Overview/4 validation loss"}
# MLflow takes neither "=" nor "," in a metric's name.
_MLFLOW_NAMES = str.maketrans({"=": "_", ",": " "})
_LINES, _CHARACTERS = 13, 56


class Dashboard(TensorBoardLogger):
    """Repeats the losses in the first group, beside the frontier and the samples."""

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        super().log_metrics(
            {**metrics, **{_LOSSES[tag]: metrics[tag] for tag in _LOSSES.keys() & metrics.keys()}}, step
        )


def log_evaluation(
    loggers: Sequence[Logger],
    report: Report,
    section: str,
    figures: dict[str, Figure],
    shown: dict[str, list[Record]],
    folder_name: str,
) -> None:
    """Every logger gets the numbers. TensorBoard, W&B and MLflow also get the plots, the table and some samples."""
    default, headline = report.points[0], {report.quality, "gen_ppl", report.entropy, *FIDELITY}
    scalars = {f"{section}/{name}": value for name, value in default.figures.items()}
    scalars[f"{section}/collapsed"] = float(default.collapsed)
    scalars |= {f"cost/{name}": value for name, value in report.cost.items() if value}
    for point in report.points[1:]:
        for name in headline & point.figures.keys():
            scalars[f"{section}_sweep/{name}/{report.label(point)}"] = point.figures[name]
    points, samples = points_table(report), {label: _samples_table(records) for label, records in shown.items()}
    rows = [[label, *row] for label, table in samples.items() for row in table.rows]
    tables = {"table": points, "samples": Table(["Sampler", *next(iter(samples.values())).header], rows)}
    for logger in loggers:
        spelling = _MLFLOW_NAMES if isinstance(logger, MLFlowLogger) else {}
        logger.log_metrics({name.translate(spelling): value for name, value in scalars.items()}, report.step)
        logger.save()
        if isinstance(logger, TensorBoardLogger):
            if section == "samples":
                show_overview(logger, report, next(iter(shown.values())))
            texts = {name: table.markdown() for name, table in ({"table": points} | samples).items()}
            show(logger, section, figures, texts, report.step)
        elif isinstance(logger, WandbLogger):
            _show_in_wandb(logger, section, figures, tables, report.step)
        elif isinstance(logger, MLFlowLogger):
            _show_in_mlflow(logger, f"{section}/{folder_name}", figures, tables)


def _show_in_wandb(
    logger: WandbLogger, section: str, figures: dict[str, Figure], tables: dict[str, Table], step: int
) -> None:
    for name, figure in figures.items():
        logger.log_image(f"{section}/{name}", [figure], step)
    for name, table in tables.items():
        logger.log_table(f"{section}/{name}", _column_names(table), list(map(list, table.rows)), step=step)


def _show_in_mlflow(logger: MLFlowLogger, folder: str, figures: dict[str, Figure], tables: dict[str, Table]) -> None:
    """As artifacts of the run."""
    for name, figure in figures.items():
        logger.experiment.log_figure(logger.run_id, figure, f"{folder}/{name}.png")
    for name, table in tables.items():
        columns = dict(zip(_column_names(table), map(list, zip(*table.rows, strict=True)), strict=True))
        logger.experiment.log_table(logger.run_id, columns, f"{folder}/{name}.json")


def _column_names(table: Table) -> list[str]:
    return [name or "Note" for name in table.header]


def show(logger: TensorBoardLogger, section: str, figures: dict[str, Figure], texts: dict[str, str], step: int) -> None:
    for name, figure in figures.items():
        logger.experiment.add_figure(f"{section}/{name}", figure, step, close=False)
    for name, text in texts.items():
        logger.experiment.add_text(f"{section}/{name}", text, step)
    logger.experiment.flush()


def _samples_table(records: list[Record]) -> Table:
    columns = {"source": "Source", "generated": "Output", "reference": "Reference"}
    columns = columns if "source" in records[0] else {"generated": "Sample"}
    rows = [[str(record["id"]), *(record[key] for key in columns)] for record in records]
    return Table(["№", *columns.values()], rows)


def show_overview(logger: TensorBoardLogger, report: Report, records: list[Record]) -> None:
    """What TensorBoard opens on. It sorts its groups of cards by name, and unfolds the first ones."""
    writer, point = logger.experiment, report.points[0]
    writer.add_figure("Overview/1 frontier", plots.thumbnail(report, _card()), report.step, close=False)
    with warnings.catch_warnings():  # the Text tab has the samples in any script
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        writer.add_figure("Overview/2 samples", _picture(records), report.step, close=False)
    for number, name in enumerate((report.quality, report.entropy), 5):
        if name in point.figures:
            writer.add_scalar(f"Overview/{number} {name}", point.figures[name], report.step)
    # Given no list of columns, the HParams tab takes those of all runs, whatever their families.
    settings = {
        key: value
        for key, value in (report.fingerprint.training | report.fingerprint.scoring).items()
        if key != "step" and not key.startswith(("distill.", "evaluation.", "model.class_path"))
    }
    plain = {key: value if isinstance(value, int | float | str) else str(value) for key, value in settings.items()}
    folder = Path(logger.log_dir).resolve()
    trial = f"{'/'.join(folder.parts[-3:])} {zlib.crc32(bytes(folder)):08x}"  # the tab averages runs of one name
    writer.file_writer.add_summary(hparams_pb(plain, trial))


def _card() -> Figure:
    """As many pixels as a card has. TensorBoard shrinks a larger image until its text cannot be read."""
    return Figure(figsize=(4.2, 2.4), dpi=88, layout="constrained")


def _picture(records: list[Record]) -> Figure:
    """The tab that TensorBoard opens on shows images, but no text."""
    lines: list[str] = []
    for record in records:
        sample = " → ".join(record[key] for key in ("source", "generated") if key in record)
        part = textwrap.wrap(sample[:1000], _CHARACTERS, max_lines=5, placeholder=" …") or ["(empty)"]
        if len(lines) + len(part) <= _LINES:
            lines += [*part, ""]
    figure = _card()
    figure.text(0.03, 0.97, "\n".join(lines), size=9, verticalalignment="top", parse_math=False)
    return figure
