"""The command line of the commands that take an experiment, on LightningCLI."""

import argparse
import json
import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser, Namespace, set_parsing_settings
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from elf_lightning.callbacks.checkpoints import Checkpoints
from elf_lightning.callbacks.ema import EMA
from elf_lightning.callbacks.generation import Generation
from elf_lightning.commands import WEIGHTS_HELP, Parser, trainers
from elf_lightning.commands.rounds import Rounds
from elf_lightning.data.modules import RowDataModule
from elf_lightning.errors import require
from elf_lightning.experiments import known_experiments
from elf_lightning.flow import Sampler
from elf_lightning.settings import SHIPPED, VARIANTS, Settings, dumped, expand, explained, lookup, merge, nest
from elf_lightning.training.module import ELF

_SPLITS = ("train", "validation", "test")
_PATHS = (
    *(f"data.{split}{suffix}" for split in _SPLITS for suffix in ("", "_targets")),
    *("data.tokenizer", "data.cache_dir", "model.embedder.name", "evaluation.judge"),
)


@dataclass(frozen=True)
class Inputs:
    """The options that decide which settings there are, and the remaining flags."""

    configs: list[str]
    weights: str | None
    ckpt_path: str | None
    raw_weights: bool
    flags: list[str]

    @staticmethod
    def parse(command: str, arguments: Sequence[str], renamed: dict[str, str] | None = None) -> "Inputs":
        """`renamed` maps a general flag to the setting that it means in this command."""
        if {"-h", "--help"} & set(arguments):
            print(ExperimentCLI(command, {}, []).help())
            raise SystemExit(0)
        parser = Parser(command, add_help=False)
        parser.add_argument("-c", "--config", action="append", default=[])
        _add_weight_options(parser)
        own, flags = parser.parse_known_args(arguments)
        require(not (own.weights and own.ckpt_path), "Give either --weights or --ckpt_path, not both.")
        names = (flag.partition("=") for flag in flags)
        flags = [(renamed or {}).get(name, name) + equals + value for name, equals, value in names]
        return Inputs(own.config, own.weights, own.ckpt_path, own.raw_weights, flags)

    @property
    def name(self) -> str:
        """A name for the run's folder."""
        parts = [Path(c).stem if Path(c).suffix else c for c in self.configs if not c.startswith("hardware/")]
        parts += [Path(self.weights).stem] if self.weights and not parts else []
        return "-".join(parts).replace("/", "_") or "run"


def _add_weight_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--weights", help=f"{WEIGHTS_HELP} `elf fit` starts a new run from them.")
    parser.add_argument("--ckpt_path", help="A checkpoint of ours. `elf fit` continues its run.")
    parser.add_argument("--raw_weights", action="store_true", help="Take the raw weights instead of the EMA.")


class ExperimentCLI(LightningCLI):
    """Checks settings and flags against the classes that take them. It runs nothing: the commands do."""

    def __init__(self, command: str, settings: Settings, flags: Sequence[str]) -> None:
        set_parsing_settings(instantiate_subclass_spec_in_any=False)  # `first_stage` stays a mapping
        options = {"prog": f"elf {command}", "exit_on_error": False, "allow_abbrev": False}
        super().__init__(
            ELF,
            RowDataModule,
            subclass_mode_data=True,
            trainer_defaults=trainers.DEFAULTS,
            parser_kwargs=options | {"usage": "%(prog)s --config NAME [--config OVERLAY ...] [--SETTING VALUE ...]"},
            args=["--config", json.dumps(expand(settings)), *flags] if settings else None,
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def init_parser(self, **kwargs: Any) -> LightningArgumentParser:
        parser = LightningArgumentParser(**kwargs, description="Settings come from the experiments, then from flags.")
        known = ", ".join(known_experiments())
        parser.add_argument(
            "-c", "--config", action="config", help=f"A YAML file or an experiment. May repeat. {known}."
        )
        return parser

    def add_default_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        _add_weight_options(parser)
        parser.add_argument("--seed", "--seed_everything", type=int, default=0, help="Seed of the whole training run.")

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.link_arguments("seed", "model.seed")
        parser.add_class_arguments(Sampler, "sampler")
        for callback, key in (EMA, "ema"), (Checkpoints, "checkpoints"), (Generation, "evaluation"):
            parser.add_lightning_class_args(callback, key)
        parser.add_class_arguments(Rounds, "distill")
        parser.add_argument(
            "--first_stage",
            type=dict[str, Any] | None,
            default=None,
            help="Settings that differ in a stage that is trained first, such as a separate decoder's.",
        )

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        with explained():
            self.config = parser.parse_args(args) if args else Namespace()

    def _set_seed(self) -> None:
        """Every draw takes the seed as an argument, so there is no global state to set."""

    def instantiate_classes(self) -> None:
        """A command may run several stages, so each is built on demand."""

    @property
    def settings(self) -> Settings:
        """All settings, defaults included, with local paths made absolute so that a checkpoint works from anywhere."""
        settings = dumped(self.parser, self.config)
        for key in "weights", "ckpt_path", "raw_weights":
            require(not settings.pop(key, None), f"'{key}' is given on the command line, not in a YAML file.")
        for key in _PATHS:
            if (name := lookup(settings, key)) and (path := Path(name).expanduser()).exists():
                settings = merge(settings, nest(key, str(path.absolute())))
        return settings

    def complete(self, settings: Settings) -> Settings:
        """Check these settings too, and fill in their defaults."""
        self.parse_arguments(self.parser, ["--config", json.dumps(expand(settings))])
        return self.settings

    def build(self, settings: Settings) -> Namespace:
        """The objects for these settings, and under `trainer` the Trainer's arguments."""
        self.complete(settings)
        with explained():
            return self.parser.instantiate(self.config)

    def help(self) -> str:
        """The parser's own help, then the settings of every class that ships."""
        sections = [self.parser.format_help()]
        for key, (_, names) in VARIANTS.items():
            for name in names:
                parser = ArgumentParser(usage=argparse.SUPPRESS, add_help=False, description=f"With --{key} {name}:")
                if parser.add_class_arguments(pkgutil.resolve_name(SHIPPED[name]), key, skip={"params", "sizes"}):
                    sections.append(parser.format_help())
        return "\n".join(sections)
