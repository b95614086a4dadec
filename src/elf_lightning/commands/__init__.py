"""The subcommands of `elf`. Each module has a `main(command, arguments)`."""

import argparse
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from elf_lightning.runtime.errors import ElfError

WEIGHTS_HELP = "A checkpoint, a run's folder, an exported folder, a hub name, or one of the authors' checkpoints."


class Parser(argparse.ArgumentParser):
    """Takes no abbreviations, and reports bad input like every other error."""

    def __init__(self, command: str, description: str | None = None, more_help: Callable[[], str] = str) -> None:
        super().__init__(f"elf {command}", description=description, allow_abbrev=False)
        self.more_help = more_help

    def format_help(self) -> str:
        return super().format_help() + self.more_help()

    def error(self, message: str) -> NoReturn:
        raise ElfError(f"{message}. See `{self.prog} --help`.")

    def add_weights(self) -> None:
        self.add_argument("--weights", required=True, help=WEIGHTS_HELP)
        self.add_argument(
            "--config",
            action="append",
            default=[],
            metavar="NAME",
            help="The experiment that describes one of the authors' checkpoints, or names your own classes.",
        )


def quiet_transformers(needed: bool = True) -> None:
    """No progress bar for reading weights. Importing transformers takes seconds, so only where it is `needed`."""
    if needed:
        from transformers.utils.logging import set_tqdm_hook

        set_tqdm_hook(lambda bar, arguments, options: bar(*arguments, **options | {"disable": True}))


def say(text: str) -> None:
    """Print once, however many processes the job has."""
    from elf_lightning.stages.folders import is_first_process

    if is_first_process():
        print(text, flush=True)


def point_to_tensorboard(folder: Path) -> None:
    say(f"To see it all: tensorboard --logdir {shlex.quote(str(folder))}")
