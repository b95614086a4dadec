"""The subcommands of `elf`. Each module has a `main(command, arguments)`."""

import json
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any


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


def say_plan(plan: Any) -> None:
    """One JSON object. An estimate gets three digits."""
    figures = {key: float(f"{value:.3g}") if type(value) is float else value for key, value in asdict(plan).items()}
    say(json.dumps(figures, indent=2, ensure_ascii=False))


def say_what_next(weights: Path, folder: Path) -> None:
    say(f"\nTo generate:  elf generate --weights {shlex.quote(str(weights))}")
    say(f"To see it all: tensorboard --logdir {shlex.quote(str(folder))}")
