"""Finding runs and their samples on the disk, and joining the runs that differ only in their seed."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

from elf_lightning.evaluation.reports.report import REPORT, Point, Report, differing_settings
from elf_lightning.runtime.errors import require

#: In an evaluation's folder: the held-out text that its samples were held against.
REAL = "real.jsonl"
#: Beside the report of `elf validate` or `elf test`: the figures of the model's own sampler.
METRICS = "metrics.json"
#: In a run's folder: the evaluations that stand beside its own.
EVALUATIONS = "evaluations"
#: In the name of a run's folder that `elf compare` has set aside.
STALE = ".stale-"


class Run(NamedTuple):
    """A report, and the folder of its evaluation, which holds the samples."""

    report: Report
    samples: Path

    def samples_file(self) -> Path | None:
        """Of the best sampler and the first seed."""
        report = self.report
        file = self.samples / samples_name(
            report.label(report.best() or report.points[0]), report.seeds[0], report.seeds
        )
        return file if file.is_file() else None


def samples_name(label: str, seed: int, seeds: Sequence[int]) -> str:
    return f"{label},seed={seed}.jsonl" if len(seeds) > 1 else f"{label}.jsonl"


def find_runs(paths: Sequence[Path]) -> list[Run]:
    """Each path is a report, a folder that holds one, or a folder of such folders. Each run gets a name of its own."""
    named: dict[Path, tuple[str, Path]] = {}
    for path in paths:
        files = [path] if path.is_file() else list(_reports_under(path))
        require(files, f"{path} holds no {REPORT}. `elf fit` and `elf validate` write one.")
        for file in files:
            shown = file.parent if file.name == REPORT else file.with_suffix("")
            whole = Path(os.path.abspath(shown))  # noqa: PTH100 (a link keeps the name that the user gave it)
            name = shown.relative_to(path).as_posix() if path in shown.parents else whole.name
            named.setdefault(file.resolve(), (name, whole))
    names = [name for name, _ in named.values()]
    # Runs of one name are told apart by their paths, from where those part.
    alike = {file: whole for file, (name, whole) in named.items() if names.count(name) > 1}
    shared = os.path.commonpath([whole.parent for whole in alike.values()]) if alike else ""
    runs = []
    for file, (name, _) in named.items():
        run = load_run(file, alike[file].relative_to(shared).as_posix() if file in alike else name)
        beside = sorted(file.parent.glob(f"{EVALUATIONS}/*/{REPORT}")) if file.name == REPORT else []
        runs += [run, *_comparable_evaluations(run.report, [other for other in beside if other.resolve() not in named])]
    return runs


def is_report(path: Path) -> bool:
    """Whether a path stands for runs, and not for a file of outputs, which may be called .json too."""
    is_json = path.suffix.lower() == ".json"
    return not path.is_file() or path.name == REPORT or (is_json and b'"format_version"' in path.read_bytes())


def _comparable_evaluations(report: Report, files: Sequence[Path]) -> Iterator[Run]:
    """A run's other evaluations, each named by what sets it apart."""
    for file in files:
        other, samples = load_run(file, report.name)
        if name := report.protocol.conflict_with(other.protocol):
            print(f"{file.parent} is left out: its {name} is not that of {report.name}.", file=sys.stderr)
            continue
        changes = differing_settings([report, other])
        labels = [
            str(new).rpartition(".")[2] if key == "sampler.class_path" and new else f"{key.rpartition('.')[2]}={new}"
            for key, (_, new) in changes.items()
            if key == "step" or key.startswith("sampler.")
        ]
        yield Run(replace(other, name=f"{report.name} ({','.join(labels) or file.parent.name})"), samples)


def _reports_under(folder: Path) -> Iterator[Path]:
    if (folder / REPORT).is_file():
        yield folder / REPORT
    elif folder.is_dir():
        for child in sorted(folder.iterdir()):
            is_loop = folder.resolve().is_relative_to(child.resolve())
            if not is_loop and not child.name.startswith(".") and child.name != "samples" and STALE not in child.name:
                yield from _reports_under(child)


def load_run(file: Path, name: str) -> Run:
    # A run's own folder shows a copy of the report of one of its evaluations.
    copies = [copy for copy in file.parent.glob(f"samples/*/{REPORT}") if copy.read_bytes() == file.read_bytes()]
    return Run(replace(Report.load(file), name=name), (copies[0] if copies else file).parent)


def over_training_seeds(reports: Sequence[Report]) -> list[Report]:
    """One report for each set of runs that differ only in their seed."""
    groups: list[list[Report]] = []
    for report in reports:
        is_twin = report.fingerprint.is_another_seed_of
        group = next((group for group in groups if all(is_twin(other.fingerprint) for other in group)), None)
        if group:
            group.append(report)
        else:
            groups.append([report])
    joined = [_joined(group) if len(group) > 1 else group[0] for group in groups]
    names = [report.name for report in joined]
    return [
        report if names.count(report.name) == 1 else replace(report, name=", ".join(member.name for member in group))
        for report, group in zip(joined, groups, strict=True)
    ]


def _joined(group: list[Report]) -> Report:
    points = []
    for twins in zip(*(report.points for report in group), strict=True):
        names = [name for name in twins[0].figures if all(name in point.figures for point in twins)]
        values = {name: [point.figures[name] for point in twins] for name in names}
        marks = list(dict.fromkeys(mark for point in twins for mark in point.marks))
        means, spreads = ({name: summary(column) for name, column in values.items()} for summary in (fmean, stdev))
        points.append(Point(twins[0].sampler, means, spreads, any(point.collapsed for point in twins), marks))
    unseeded = [re.sub(r"(?:^|[-_/ ,.])(?:seed|s)[-_=]?\d+", "", report.name).lstrip("/ ") for report in group]
    shared = os.path.commonprefix(unseeded)  # noqa: RUF071 (of names, not of paths)
    name = re.sub(r"(?:(?:^|[-_/ ,.])(?:seed|s))?[-_/ =]*$", "", shared) or group[0].family
    trained_share = max(report.trained_share for report in group)
    training = {key: value for key, value in group[0].fingerprint.training.items() if key != "seed"}
    joined = replace(group[0], fingerprint=replace(group[0].fingerprint, training=training, weights=None))
    return replace(joined, name=name, points=points, runs=len(group), trained_share=trained_share)
