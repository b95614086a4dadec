"""Carrying a sweep's best point to the next command: as `--sampler best`, and as a command line to copy."""

import json
import shlex
from collections.abc import Sequence

from elf_lightning.evaluation.reports.report import Report
from elf_lightning.evaluation.reports.sweeps import changes_to, latest_sweep
from elf_lightning.runtime.errors import ElfError, require
from elf_lightning.settings.classes import name_of
from elf_lightning.settings.flags import Flag
from elf_lightning.settings.mappings import leaves, lookup
from elf_lightning.settings.parser import Parser
from elf_lightning.settings.recipe import find_family
from elf_lightning.weights.model import Weights

BEST: Flag = ("sampler", "best")


def with_best_sampler(
    flags: Sequence[Flag], weights: Weights | None, configs: Sequence[str], only_writes: bool = False
) -> list[Flag]:
    """The flags, with the settings of the best point in the place of `--sampler best`. Other flags win over them.

    A point that was chosen on test data serves only a command that `only_writes`: none may store or score it.
    """
    if BEST not in flags:
        return list(flags)
    if weights is None:
        raise ElfError("--sampler best needs --weights.")
    sweep, validate = latest_sweep(weights), f"elf validate --weights {shlex.quote(weights.name)}"
    if sweep is None:
        raise ElfError(
            f"--sampler best needs a sweep of these weights in their run's folder, and {weights.name} has none. "
            f"`{validate} --evaluation.sweep ...` makes one. For an export or a hub's model, state the settings."
        )
    require(
        only_writes or not sweep.is_of_test_data,
        f"The latest sweep, {sweep.folder}, is of test data. A point that is chosen there makes the test's figures "
        f"look better than they are. Choose on validation data with `{validate}`.",
    )
    if (point := sweep.report.best()) is None:
        raise ElfError(f"The latest sweep, {sweep.folder}, has no best point: {_why_none(sweep.report)}")
    of_class = [flag for flag in flags if flag[0] == "sampler.class_path"]
    family, default, _ = weights.rebuild(configs, of_class)
    swept = sweep.report.sampler_class or name_of(family.Sampler)
    # Only the user may name a class to import, and no file of the run.
    require(swept == name_of(type(default)), f"The latest sweep is of {swept}. Add --sampler.class_path {swept}.")
    changes = changes_to(default, point, sweep.report)
    checked = Parser().parse(type(default), changes, "sampler", default).value
    best = [(f"sampler.{name}", getattr(checked, name)) for name in changes]
    return [*of_class, *best, *(flag for flag in flags if flag != BEST and flag not in of_class)]


def best_command(report: Report, weights: Weights, configs: Sequence[str], raw_weights: bool = False) -> str:
    """For the terminal: how to write with the best sound point."""
    if (point := report.best()) is None:
        return f"There is no best point: {_why_none(report)}"
    classes = (name for key, name in leaves(weights.description.settings["model"]) if key.endswith("class_path"))
    configs = configs if not weights.self_described or any("." in str(name) for name in classes) else []
    swept = report.sampler_class or name_of(find_family(weights.description.family, Parser()).Sampler)
    is_named = report.sampler_class or lookup(weights.description.settings, "sampler.class_path")
    of_class = [("sampler.class_path", swept)] if is_named else []
    changes = changes_to(weights.rebuild(configs, of_class)[1], point, report)
    flags = [("weights", weights.name), *(("config", config) for config in configs), *of_class]
    flags += [
        (f"sampler.{name}", value if type(value) is str else json.dumps(value)) for name, value in changes.items()
    ]
    flags += [("source", "Your text.")] * (report.protocol.task == "pairs")
    words = [word for key, text in flags for word in (f"--{key}", text)] + ["--raw_weights"] * raw_weights
    return f"The best point: elf generate {shlex.join(words)}"


def _why_none(report: Report) -> str:
    if all(point.collapsed for point in report.points):
        return "all have collapsed."
    return f"none that is sound has the figure {report.protocol.quality}, which ranks them."
