"""What TensorBoard opens on. It sorts its groups of cards by name, and unfolds the first ones."""

import textwrap
import warnings
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import TensorBoardLogger
from matplotlib.figure import Figure
from tensorboard.plugins.hparams.summary_v2 import hparams_pb

from elf_lightning.evaluation.reports import plots
from elf_lightning.evaluation.reports.report import Report

_LOSSES = {"train/loss": "Overview/3 training loss", "validation/loss": "Overview/4 validation loss"}
_LINES, _CHARACTERS = 13, 56


class Dashboard(TensorBoardLogger):
    """Repeats the losses in the first group, beside the frontier and the samples."""

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        super().log_metrics(
            {**metrics, **{_LOSSES[tag]: metrics[tag] for tag in _LOSSES.keys() & metrics.keys()}}, step
        )


def show_overview(logger: TensorBoardLogger, report: Report, samples: Sequence[str]) -> None:
    writer, point = logger.experiment, report.points[0]
    writer.add_figure("Overview/1 frontier", plots.thumbnail(report, _card()), report.step, close=False)
    with warnings.catch_warnings():  # the Text tab has the samples in any script
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        writer.add_figure("Overview/2 samples", _picture(samples), report.step, close=False)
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


def _picture(samples: Sequence[str]) -> Figure:
    """The tab that TensorBoard opens on shows images, but no text."""
    parts = [
        textwrap.wrap(sample[:1000], _CHARACTERS, max_lines=5, placeholder=" …") or ["(empty)"] for sample in samples
    ]
    lines: list[str] = []
    for part in parts:
        if len(lines) + len(part) <= _LINES:
            lines += [*part, ""]
    figure = _card()
    figure.text(0.03, 0.97, "\n".join(lines), size=9, verticalalignment="top", parse_math=False)
    return figure
