"""The options of the commands that take an experiment."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from lightning.pytorch import Trainer

from elf_lightning.commands.best import BEST, with_best_sampler
from elf_lightning.commands.help import Section, group, sections
from elf_lightning.commands.parser import WEIGHTS_HELP, CommandParser
from elf_lightning.core.family import Family
from elf_lightning.core.rounds import Rounds
from elf_lightning.core.sampling import BaseSampler
from elf_lightning.data.loading import RowDataModule
from elf_lightning.runtime.errors import require
from elf_lightning.settings.classes import load_shipped, parameters
from elf_lightning.settings.files import known_experiments, to_yaml
from elf_lightning.settings.flags import read_flag
from elf_lightning.settings.mappings import without
from elf_lightning.stages import trainers
from elf_lightning.stages.experiment import CALLBACKS, SECTIONS
from elf_lightning.stages.job import Job
from elf_lightning.training.module import LanguageModel
from elf_lightning.training.requirements import OPTIONS
from elf_lightning.training.stored import OUTSIDE_MODEL

_ABOUT = """Settings come from the experiments, then from flags. A default below holds where no experiment states
another: --print_config shows what a command comes to. A class is chosen by its name, as in --model.optimizer AdamW.
--first_stage.SETTING is a setting that differs in a stage that is trained first, such as a separate decoder's.
--sampler best is the best point of the latest sweep of --weights."""


def parser(command: str) -> CommandParser:
    parser = CommandParser(command, _ABOUT, _settings)
    parser.usage = "%(prog)s --config NAME [--config OVERLAY ...] [--SETTING VALUE ...]"
    add, known = parser.add_argument, ", ".join(known_experiments())
    add("-c", "--config", action="append", default=[], help=f"A YAML file or an experiment. May repeat. {known}.")
    add("--weights", help=f"{WEIGHTS_HELP} `elf fit` starts a new run from them.")
    add("--ckpt_path", help="A checkpoint of ours. `elf fit` continues its run.")
    add("--raw_weights", action="store_true", help="Take the raw weights instead of the EMA.")
    add("--print_config", action="store_true", help="Print every setting, as YAML that --config takes. Nothing runs.")
    if command in ("fit", "distill"):
        add("--dry_run", action="store_true", help="Print the steps, memory and time as JSON. Nothing is trained.")
    add("--seed", "--seed_everything", help="Seed of the whole training run. Unset, it is the experiment's, else 0.")
    return parser


def _settings() -> Iterator[Section]:
    load_shipped()
    yield from sections("data", RowDataModule)
    yield from group("model", LanguageModel, skip=OUTSIDE_MODEL)
    yield from sections("model", Family)
    yield from sections("sampler", BaseSampler)
    for key, callback in CALLBACKS.items():
        yield from group(key, callback)
    yield from sections("distill", Rounds)
    options = [name for name in parameters(Trainer) if name not in OPTIONS]
    yield Section("trainer", Trainer, options, without(trainers.DEFAULTS, *OPTIONS))


def read(command: str, arguments: Sequence[str], meanings: Callable[[Job], dict[str, str]] = lambda _: {}) -> Job:
    """`meanings` maps a general setting to the one that its flag means in this command. --print_config ends here."""
    options, words = parser(command).read(arguments, SECTIONS)
    words += [] if options.seed is None else [("seed", options.seed)]
    flags = [read_flag(key, text) for key, text in words]
    job = Job(
        options.config,
        flags,
        options.weights,
        options.ckpt_path,
        options.raw_weights,
        command,
        options.get("dry_run", False),
    )
    if BEST in flags:
        require(command != "distill", "--sampler best has no effect here: each student gets the sampler of its round.")
        flags = with_best_sampler(flags, job.model, job.configs)
        job = replace(job, flags=flags)
    if names := meanings(job):
        job = replace(job, flags=[(_renamed(key, names), value) for key, value in flags])
    if options.print_config:
        if model := job.weights or job.ckpt_path:
            raw = " --raw_weights" if job.raw_weights else ""
            print(f"# Add --{'weights' if job.weights else 'ckpt_path'} {model!r}{raw}, which no file can state.")
        print(to_yaml(job.experiment().settings), end="")
        raise SystemExit(0)
    return job


def _renamed(key: str, meanings: dict[str, str]) -> str:
    general = next((name for name in meanings if f"{key}.".startswith(f"{name}.")), None)
    return meanings[general] + key.removeprefix(general) if general else key
