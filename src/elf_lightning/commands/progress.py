"""Which commands of a set's run are left, and whether what its folder holds is stale."""

import ast
import inspect
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from elf_lightning import __version__
from elf_lightning.commands import arguments
from elf_lightning.commands.distill import flags_of_a_round
from elf_lightning.commands.sets import TRAINING, SeededRun
from elf_lightning.data.reading.hub import HubSource
from elf_lightning.evaluation.reports.formats import read_result, write_result
from elf_lightning.runtime.errors import ElfError
from elf_lightning.settings.command import Command, overlaps
from elf_lightning.settings.mappings import Settings, leaves, lookup, select, without
from elf_lightning.settings.recipe import Recipe
from elf_lightning.stages.experiment import Experiment
from elf_lightning.stages.job import Job
from elf_lightning.weights import checkpoints
from elf_lightning.weights.fingerprint import (
    DATA_FILES,
    MODEL_FILES,
    SCORING,
    differing,
    digest,
    files_digest,
    shareable,
    training_settings,
)
from elf_lightning.weights.loader import BEST_SUFFIX, load_weights

_PROGRESS = "progress.json"


@dataclass(frozen=True)
class Request:
    """The two halves of the fingerprint that a command asks for, as far as its files tell before it runs.

    Attributes:
        stated: The keys that come from the user's own files and flags.
        experiments: The shipped ones that it builds on.
    """

    training: Settings
    scoring: Settings
    stated: list[str] = field(default_factory=list)
    experiments: list[str] | None = None
    release: str | None = None

    def changes(self, now: "Request") -> tuple[list[str], list[str]]:
        """The keys of `training`, and of `scoring`, that differ now. What another release ships is no change."""
        all_count = self.release == now.release or self.experiments not in (None, now.experiments)

        def counts(key: str) -> bool:
            return all_count or any(overlaps(key, stated) for stated in (*self.stated, *now.stated))

        training, scoring = (
            [key for key in differing(sides) if counts(key)]
            for sides in ([self.training, now.training], [self.scoring, now.scoring])
        )
        return training, scoring


@dataclass
class Progress:
    """The commands of a run that have succeeded, what each asked for if that is known, and the last one's report."""

    commands: list[list[str]] = field(default_factory=list)
    requests: list[Request | None] = field(default_factory=list)
    report: str | None = None

    @staticmethod
    def load(folder: Path) -> "Progress":
        def build(content: Settings) -> Progress:
            requests = [stored and Request(**stored) for stored in content["requests"]]
            return Progress(content["commands"], requests, content["report"])

        return read_result(folder / _PROGRESS, build) if (folder / _PROGRESS).is_file() else Progress()

    def save(self, folder: Path) -> None:
        write_result(folder / _PROGRESS, asdict(self))


class Plan(NamedTuple):
    """`progress` holds the commands that need not run again. Each reason names what has changed."""

    progress: Progress
    stale: str = ""
    rescored: str = ""


def has_weights(folder: Path) -> bool:
    return any(folder.glob(f"**/{checkpoints.FOLDER}/*.ckpt"))


def plan(run: SeededRun, has_new_teacher: bool) -> Plan:
    """Hold each command against what it asked for when it ran. Once one has to run, all later ones do."""
    before, valid = Progress.load(run.folder), Progress()
    if not before.commands and not has_weights(run.folder):
        return Plan(valid)
    if has_new_teacher:
        return Plan(valid, stale="the weights that it starts from are trained anew")
    trained, trainings = ([c[0] for c in side.commands if c[0] in TRAINING] for side in (before, run))
    if trained != trainings[: len(trained)]:
        return Plan(valid, stale="it was trained by other commands")
    rescored: list[str] = []
    for number, words in enumerate(run.commands):
        has_run = number < len(before.commands) and before.commands[number][0] == words[0]
        if len(valid.commands) < number and words[0] not in TRAINING:
            continue
        then = before.requests[number] if has_run else None
        try:
            now = request_of(words, run)
        except ElfError:  # the command runs, and names the cause
            continue
        training, scoring = then.changes(now) if now and then else ([], [])
        if now and not then and trainings == words[:1]:
            training, scoring = _changes_since_checkpoint(words, run.folder, now)
        if training:
            return Plan(Progress(), stale=f"{', '.join(training)} changed")
        rescored += scoring
        is_same = has_run and not scoring and ((now and then) or before.commands[number] == words)
        if is_same and len(valid.commands) == number:
            valid.commands.append(words)
            valid.requests.append(then or now)
    if len(valid.commands) == len(run.commands):
        valid.report = before.report
        if len(before.commands) > len(run.commands) or not (run.folder / str(before.report)).is_file():
            del valid.commands[-1], valid.requests[-1]
    return Plan(valid, rescored=f"{', '.join(dict.fromkeys(rescored))} changed" if rescored else "")


def request_of(words: Sequence[str], run: SeededRun) -> Request | None:
    """None where the command reads weights of this set that are not at hand."""
    for folder in run.folder, *run.needs:
        names = (name.removesuffix(BEST_SUFFIX) for flag, name in pairwise(words) if flag == "--weights")
        if str(folder) in names and not has_weights(folder):
            return None
    job = _job(words)
    experiment = job.experiment(as_new=True)
    command = experiment.model.provenance.command
    contents = _contents(experiment) | {"weights": job.model.fingerprint if job.weights and job.model else None}
    training, scoring = _halves(experiment.settings, words[0])
    for key, content in contents.items():
        (scoring if key.startswith(SCORING) or words[0] not in TRAINING else training)[key] = content
    # Another name for the same content trains nothing anew, but a slip in the name must not pass unseen.
    scoring["file names"] = digest(select(Recipe(job.configs, job.flags).stated(), *DATA_FILES))
    return Request(training, scoring, [*command.stated, *contents, "file names"], _experiments(command), __version__)


def _job(words: Sequence[str]) -> Job:
    return arguments.read(words[0], words[1:], *[flags_of_a_round] * (words[0] == "distill"))


def _experiments(command: Command) -> list[str] | None:
    return command.experiments and [name for name in command.experiments if not name.startswith("hardware/")]


def _halves(settings: Settings, command: str) -> tuple[Settings, Settings]:
    training = training_settings(settings, is_student=command == "distill")
    scoring = {key: value for key, value in shareable(settings).items() if key.startswith(SCORING)}
    scoring = {key: value for key, value in scoring.items() if key not in DATA_FILES}
    scoring["trainer.max_time"] = lookup(settings, "trainer.max_time")  # a later one lets the same run go on
    return (training, scoring) if command in TRAINING else ({}, training | scoring)


def _contents(experiment: Experiment) -> Settings:
    """The digests of the files that an experiment reads. Data that is not at hand is left out."""
    settings, contents = experiment.settings, {}
    for split in "train", "validation", "test":
        with suppress(ElfError):
            source = experiment.data.source(split)
            is_on_hub = isinstance(source, HubSource)  # its commit also changes with its README
            content = lookup(settings, f"data.{split}") if is_on_hub else source and digest(source.fingerprint())
            contents[f"data.{split}"] = content
            if split == "validation":
                contents["holding out"] = source is None
    contents |= {key: files for key in MODEL_FILES if (files := files_digest(lookup(settings, key)))}
    for key, name in leaves(without(settings, "trainer", "checkpoints")):
        if key.endswith("class_path") and (code := _code_digest(str(name))):
            contents[key.removesuffix("class_path") + "code"] = code
    return contents


def _code_digest(class_path: str) -> str | None:
    """Of a user's class and what it uses of its module, so that a comment or another class changes nothing."""
    module, _, name = class_path.rpartition(".")
    with suppress(KeyError, OSError, TypeError, SyntaxError):  # a shipped class, or one without a source file
        file = Path(inspect.getfile(sys.modules[module]))
        if {"site-packages", "dist-packages"} & set(file.parts):
            return None
        statements = ast.parse(file.read_bytes()).body
        definitions = {node.name: node for node in statements if isinstance(node, ast.ClassDef | ast.FunctionDef)}
        used: list[Any] = [node for node in statements if isinstance(node, ast.Assign | ast.AnnAssign)]
        used.append(definitions.pop(name))
        for statement in used:  # it grows
            names = (node.id for node in ast.walk(statement) if isinstance(node, ast.Name))
            used += [definitions.pop(name) for name in names if name in definitions]
        return digest(list(map(ast.unparse, used)))
    return None


def _changes_since_checkpoint(words: Sequence[str], folder: Path, now: Request) -> tuple[list[str], list[str]]:
    """For a run that is unfinished, or that a cluster's job or an earlier release trained. It has no `Request`."""
    rounds = sorted(folder.glob("steps-*"), key=lambda path: (len(path.name), path.name))
    try:
        weights = load_weights(rounds[-1] if rounds and words[0] == "distill" else folder)
    except ElfError:
        return [], []
    stored = weights.description
    # A round has its own length, rate and sampler.
    settings = select(stored.settings, "distill") if words[0] == "distill" else stored.settings
    training, scoring = (
        {key: value for key, value in half.items() if key not in MODEL_FILES and key.partition(".")[0] in settings}
        for half in _halves(settings, words[0])
    )
    training |= {"weights": stored.origin} if now.training["weights"] else {}
    changes = Request(training, scoring, stored.command.stated, _experiments(stored.command)).changes(now)
    with suppress(ElfError):
        experiment = _job(words).experiment(as_new=True)
        data = experiment.changed(without(select(stored.settings, "data"), *DATA_FILES, "data.cache_dir")).data
        data.use_tokenizer(weights.tokenizer)
        if data.is_prepared("train") and data.rows("train").digest != stored.data_digest:
            changes[0].append("data.train")
    return changes
