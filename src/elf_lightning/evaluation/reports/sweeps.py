"""Finding the latest sweep of a model in its run's folder, and the settings of its best point."""

from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from elf_lightning.core.network import FROZEN
from elf_lightning.core.sampling import BaseSampler
from elf_lightning.evaluation.reports.formats import read_result
from elf_lightning.evaluation.reports.report import REPORT, Point, Report
from elf_lightning.evaluation.reports.runs import EVALUATIONS, METRICS
from elf_lightning.settings.mappings import Settings
from elf_lightning.weights.loader import run_of
from elf_lightning.weights.model import Weights, tensors_digest


class PastSweep(NamedTuple):
    """`finished_at` is empty for one that training made, which comes before any other of the same weights."""

    report: Report
    folder: Path
    finished_at: str
    is_of_test_data: bool


def latest_sweep(weights: Weights) -> PastSweep | None:
    """The last evaluation of these very weights that had several points."""
    if (run := run_of(weights.name)) is None:
        return None
    network = {name: tensor for name, tensor in weights.tensors.items() if not name.startswith(FROZEN)}
    digests = tensors_digest(network)[:16], None  # before format 3, a report states only its step
    roots = [root for top in (run, run / "raw_weights") for root in (top, *top.glob(f"{EVALUATIONS}/*"))]
    files = [file for root in roots for file in root.glob(f"samples/*step-{weights.description.step:08d}*/{REPORT}")]
    sweeps = [_read(file.parent) for file in files]
    sweeps = [s for s in sweeps if len(s.report.points) > 1 and s.report.fingerprint.weights in digests]
    return max(sweeps, key=lambda sweep: (sweep.finished_at, len(sweep.folder.name), sweep.folder.name), default=None)


def _read(folder: Path) -> PastSweep:
    report = Report.load(folder)
    metrics = read_result(folder / METRICS, dict) if (folder / METRICS).is_file() else {}
    # `elf test` falls back on the validation data, and `elf validate` may be given a hub's test split.
    is_test = metrics.get("scored_on", folder.name.partition("-")[0]) == "test"
    return PastSweep(
        report, folder, str(metrics.get("finished_at", "")), is_test or "#test " in f"{report.protocol.data}"
    )


def changes_to(default: BaseSampler, point: Point, report: Report) -> Settings:
    """The settings that make a model's `default` sampler that of the point, and those that the sweep varied."""
    if report.protocol.task == "text" and report.protocol.prompt_tokens is None:
        default = default.unconditional()  # what only a prompt brings into play stays as it is
    usual = asdict(default)
    return {
        name: value
        for name, value in point.sampler.items()
        if name in usual and (value != usual[name] or name in report.varied)
    }
