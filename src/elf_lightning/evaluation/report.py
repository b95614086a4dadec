"""The result of one evaluation: a point for each sampler, and what they may be compared with."""

import csv
import io
import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from elf_lightning.atomic import write_text
from elf_lightning.errors import ElfError, first_line, require
from elf_lightning.evaluation.scores import LABELS, Figures
from elf_lightning.evaluation.sweep import SETTINGS, label, varied
from elf_lightning.flow import Sampler

REPORT = "frontier.json"
_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Protocol:
    """What must be the same for two results to be comparable.

    Attributes:
        data: The split's hub name, or else the digest of its rows. None where the data was not at hand.
    """

    task: str
    length: int
    source_length: int
    judge: str | None
    quality: str
    samples: int
    data: str | None = None


@dataclass(frozen=True)
class Point:
    """A sampler's figures as means over the seeds, with their standard errors where there are several seeds."""

    sampler: Sampler
    figures: Figures
    errors: Figures = field(default_factory=dict)
    collapsed: bool = False

    @staticmethod
    def over_seeds(sampler: Sampler, runs: list[Figures], real: Figures) -> "Point":
        values = {name: [run[name] for run in runs] for name in LABELS if all(name in run for run in runs)}
        errors = {name: stdev(own) / math.sqrt(len(own)) for name, own in values.items() if len(own) > 1}
        figures = {name: fmean(own) for name, own in values.items()}
        return Point(sampler, figures, errors, any(is_collapsed(run, real) for run in runs))


def is_collapsed(figures: Figures, real: Figures) -> bool:
    """Whether samples are too far from real text, in entropy or repetition, for their score to mean anything."""
    name = "entropy" if "entropy" in real and "entropy" in figures else "word_entropy"
    return (
        figures["empty"] > 0.5
        or figures["repeated_4grams"] > real.get("repeated_4grams", 0) + 0.2
        or figures["distinct"] < 0.5 * real.get("distinct", 1)
        or (name in real and not 0.85 * real[name] <= figures[name] <= 1.25 * real[name])
    )


@dataclass(frozen=True)
class Report:
    """`points[0]` is the model's own sampler, and `real` holds the figures of held-out real text."""

    name: str
    step: int
    protocol: Protocol
    points: list[Point]
    real: Figures
    seeds: list[int]
    cost: dict[str, float] = field(default_factory=dict)

    @property
    def entropy(self) -> str:
        """The entropy that goes with the quality figure."""
        return "entropy" if self.protocol.judge else "word_entropy"

    @property
    def varied(self) -> list[str]:
        return varied([point.sampler for point in self.points])

    def label(self, point: Point) -> str:
        return label(point.sampler, self.varied or ["steps"])

    def best(self) -> Point | None:
        """The best point that has not collapsed."""
        quality = self.protocol.quality
        sound = [point for point in self.points if not point.collapsed and quality in point.figures]
        return (min if quality == "gen_ppl" else max)(sound, key=lambda point: point.figures[quality], default=None)

    def curves(self, along: str) -> dict[str, list[Point]]:
        """The points in groups that differ only in the setting `along`, by a label of their other settings."""
        curves: dict[str, list[Point]] = {}
        for point in sorted(self.points, key=lambda point: getattr(point.sampler, along)):
            curves.setdefault(label(point.sampler, [name for name in self.varied if name != along]), []).append(point)
        return curves

    def save(self, folder: Path) -> None:
        names = [name for name in LABELS if any(name in point.figures for point in self.points)]
        errors = names if len(self.seeds) > 1 else []
        table = io.StringIO()
        writer = csv.writer(table, lineterminator="\n")
        writer.writerow([*SETTINGS, *names, *(f"{name}_error" for name in errors), "collapsed"])
        for p in self.points:
            writer.writerow(
                [*asdict(p.sampler).values(), *map(p.figures.get, names), *map(p.errors.get, errors), p.collapsed]
            )
        write_text(folder / "frontier.csv", table.getvalue())
        write_text(folder / REPORT, json.dumps({"format_version": _FORMAT_VERSION, **asdict(self)}, indent=2) + "\n")

    @staticmethod
    def load(path: Path) -> "Report":
        """From the file, or from the folder that holds it."""
        file = path if path.is_file() else path / REPORT
        require(file.is_file(), f"{path} holds no {REPORT}. `elf fit` and `elf validate` write one.")
        try:
            content: dict[str, Any] = json.loads(file.read_text(encoding="utf-8-sig"))
            version = content.pop("format_version")
            points = [Point(**point | {"sampler": Sampler(**point["sampler"])}) for point in content["points"]]
            content |= {"protocol": Protocol(**content["protocol"]), "points": points}
            report = Report(**content)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ElfError(f"{file} is damaged, or from a newer release: {first_line(error)}") from error
        require(version <= _FORMAT_VERSION, f"{file} has format version {version}. Upgrade elf-lightning.")
        return report
