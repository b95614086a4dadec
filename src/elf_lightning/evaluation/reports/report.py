"""The result of one evaluation: a point for each sampler, and what they may be compared with."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from elf_lightning.core.answers import AnswerRule
from elf_lightning.data.writing_tables import spreadsheet
from elf_lightning.evaluation.metrics.marks import marks
from elf_lightning.evaluation.metrics.scores import FIDELITY, Figures, Premise, in_order
from elf_lightning.evaluation.reports.formats import read_result, write_result
from elf_lightning.runtime.atomic import write_text
from elf_lightning.runtime.errors import require
from elf_lightning.weights.fingerprint import Fingerprint, differing

REPORT = "frontier.json"
_LOWER_IS_BETTER = ("contradicted", "self_bleu", "copied", "repeated_4grams", "empty", "passes", "seconds_per_sample")
#: Here a sampler of any family is a plain mapping.
SamplerSettings = Mapping[str, Any]


@dataclass(frozen=True)
class Protocol:
    """What must be the same for two results to be comparable.

    Attributes:
        data: The split's hub name, or else the digest of its rows. None where the data was not at hand.
        lower_is_better: Of a quality figure of the user's own.
        prompt_tokens: The length of the held-out prefixes that the samples continue, if they do.
        answer: What exact match compares, for a task with one right answer.
        fidelity_judge: The entailment model, where fidelity is scored.
        premise: What that model holds an output against.
    """

    task: str
    length: int
    source_length: int
    judge: str | None
    quality: str
    samples: int
    data: str | None = None
    lower_is_better: bool = False
    prompt_tokens: int | None = None
    answer: AnswerRule | None = None
    fidelity_judge: str | None = None
    premise: Premise | None = None

    def conflict_with(self, other: "Protocol") -> str | None:
        """The first field that keeps the two from being compared. Text is scored without its data, pairs are not."""
        names = ["task", "judge", "length", "source_length", "quality", "prompt_tokens", "answer"]
        names += ["data", "samples"] * (self.task == "pairs")
        names += ["fidelity_judge", "premise"] * (self.quality in FIDELITY)
        return next((name for name in names if getattr(self, name) != getattr(other, name)), None)

    def loss(self, figures: Figures) -> float:
        """The quality figure, with the sign that makes lower better."""
        is_loss = self.lower_is_better or self.quality.endswith("_ppl") or self.quality in _LOWER_IS_BETTER
        return figures[self.quality] * (1 if is_loss else -1)


@dataclass(frozen=True)
class Point:
    """A sampler's figures as means over the seeds, with their standard errors where there are several seeds.

    Attributes:
        marks: Why it counts as `collapsed`. A report of format 1 does not say.
    """

    sampler: SamplerSettings
    figures: Figures
    errors: Figures = field(default_factory=dict)
    collapsed: bool = False
    marks: list[str] = field(default_factory=list)

    @staticmethod
    def over_seeds(sampler: SamplerSettings, runs: list[Figures], real: Figures, has_answers: bool = False) -> "Point":
        names = [name for name in in_order(runs[0]) if all(isinstance(run.get(name), int | float) for run in runs)]
        values = {name: [run[name] for run in runs] for name in names}
        errors = {name: stdev(column) / math.sqrt(len(column)) for name, column in values.items() if len(column) > 1}
        figures = {name: fmean(column) for name, column in values.items()}
        reasons = list(dict.fromkeys(mark for run in runs for mark in marks(run, real, has_answers)))
        return Point(sampler, figures, errors, bool(reasons), reasons)


Curves = dict[str, list[Point]]


@dataclass(frozen=True)
class Report:
    """`points[0]` is the model's own sampler, and `real` holds the figures of held-out real text.

    Attributes:
        seeds: Of the samples.
        trained_share: The share of the scored rows that are also training rows.
        runs: How many training seeds it averages. Above 1, its points' errors are standard deviations over them.
    """

    name: str
    step: int
    protocol: Protocol
    points: list[Point]
    real: Figures
    seeds: list[int]
    cost: dict[str, float] = field(default_factory=dict)
    family: str = "ELF"
    trained_share: float = 0.0
    fingerprint: Fingerprint = field(default_factory=Fingerprint)
    runs: int = 1

    @property
    def title(self) -> str:
        return self.name if self.runs == 1 else f"{self.name} ({self.runs} seeds)"

    @property
    def sampler_class(self) -> str | None:
        """Its name, unless it is the family's own sampler."""
        return self.fingerprint.scoring.get("sampler.class_path")

    @property
    def quality(self) -> str:
        """The figure that plots and tables lead with. Text without a judge has none that ranks, so it shows variety."""
        return "self_bleu" if self.protocol.quality == "gen_ppl" and not self.protocol.judge else self.protocol.quality

    @property
    def entropy(self) -> str:
        """The entropy that goes with the quality figure."""
        return "entropy" if self.protocol.judge else "word_entropy"

    @property
    def varied(self) -> list[str]:
        return list(differing([point.sampler for point in self.points]))

    @property
    def along(self) -> str | None:
        """The setting that varies along a curve: the number with the most values, and `steps` only if it is alone."""
        values = {name: {point.sampler.get(name) for point in self.points} for name in self.varied}
        numbers = [name for name, options in values.items() if all(type(value) in (int, float) for value in options)]
        return max(reversed(numbers), key=lambda name: (name != "steps", len(values[name])), default=None)

    @property
    def figure_names(self) -> list[str]:
        return in_order(name for point in self.points for name in point.figures)

    def label(self, point: Point) -> str:
        return label_among(point.sampler, [other.sampler for other in self.points])

    def best(self) -> Point | None:
        """The best point that has not collapsed."""
        quality = self.protocol.quality
        sound = [point for point in self.points if not point.collapsed and quality in point.figures]
        return min(sound, key=lambda point: self.protocol.loss(point.figures), default=None)

    def curves(self, along: str | None) -> Curves:
        """The points in groups that differ only in the setting `along`, by a label of their other settings."""
        curves: Curves = {}
        for point in sorted(self.points, key=lambda point: point.sampler.get(along or "", 0)):
            curves.setdefault(label(point.sampler, [name for name in self.varied if name != along]), []).append(point)
        return curves

    def save(self, folder: Path) -> None:
        write_text(folder / "frontier.csv", spreadsheet(rows_of([self])))
        write_result(folder / REPORT, asdict(self))

    @staticmethod
    def load(path: Path) -> "Report":
        """From the file, or from the folder that holds it."""
        file = path if path.is_file() else path / REPORT
        require(file.is_file(), f"{path} holds no {REPORT}. `elf fit` and `elf validate` write one.")

        def build(content: dict[str, Any]) -> Report:
            content["protocol"] = Protocol(**content["protocol"])
            content["fingerprint"] = Fingerprint(**content["fingerprint"])
            content["points"] = [Point(**point) for point in content["points"]]
            return Report(**content)

        report = read_result(file, build)
        values = [value for point in report.points for value in point.figures.values()]
        require(
            values and all(type(value) in (int, float) for value in values), f"{file} is damaged: it lacks figures."
        )
        return report


def label(sampler: SamplerSettings, names: Sequence[str]) -> str:
    """Such as "steps=8,gamma=1.5"."""
    values = {name: sampler[name] for name in names if name in sampler}
    return ",".join(f"{name}={format(value, 'g') if type(value) is float else value}" for name, value in values.items())


def label_among(sampler: SamplerSettings, samplers: Sequence[SamplerSettings]) -> str:
    """What tells a sampler from the others of its sweep. It names the file of its samples."""
    return label(sampler, list(differing(samplers)) or ["steps"]) or "default"


def differing_settings(reports: Sequence[Report]) -> dict[str, list[Any]]:
    """What the runs differ in, with each one's value, which is `...` where it has none."""
    columns = differing([report.fingerprint.training | report.fingerprint.scoring for report in reports])
    return {key: column for key, column in columns.items() if key not in ("evaluation.sweep", "model.class_path")}


def rows_of(reports: Sequence[Report], named: bool = False) -> list[list[Any]]:
    """A header, and every point with its figures unrounded."""
    points = [point for report in reports for point in report.points]
    settings = list(dict.fromkeys(name for point in points for name in point.sampler))
    names = in_order(name for point in points for name in point.figures)
    errors = [name for name in names if any(name in point.errors for point in points)]
    # The columns before and after the points' own have one value for each report.
    attributes = {"run": "name", "family": "family", "training_seeds": "runs"} if named else {}
    first = {name: [getattr(report, attribute) for report in reports] for name, attribute in attributes.items()}
    last = {key: column for key, column in differing_settings(reports).items() if key not in first}
    if any(report.trained_share for report in reports):
        last = {"trained_share": [report.trained_share for report in reports]} | last
    if any(report.sampler_class for report in reports):
        last["sampler.class_path"] = [report.sampler_class for report in reports]
    rows: list[list[Any]] = [[*first, *settings, *names, *(f"{n}_error" for n in errors), "collapsed", "marks", *last]]
    for i, report in enumerate(reports):
        before, after = ([None if cells[i] is ... else cells[i] for cells in part.values()] for part in (first, last))
        for p in report.points:
            values = [*map(p.sampler.get, settings), *map(p.figures.get, names), *map(p.errors.get, errors)]
            rows.append([*before, *values, p.collapsed, ", ".join(p.marks), *after])
    return rows
