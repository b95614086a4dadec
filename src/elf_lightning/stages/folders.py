"""Owning a run's folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lightning.pytorch.utilities import rank_zero_only

from elf_lightning.runtime.errors import ElfError
from elf_lightning.runtime.locks import exclusive
from elf_lightning.settings.command import Command
from elf_lightning.weights import checkpoints
from elf_lightning.weights.description import Description

_ROUNDS = ("steps-*", "round-*")


def is_first_process() -> bool:
    """Known from the launcher's variables, before there is a Trainer."""
    return getattr(rank_zero_only, "rank", 0) == 0 and os.environ.get("NODE_RANK", "0") == "0"


@contextmanager
def owning(folder: Path) -> Iterator[None]:
    """Keep every other job out of the folder. A job that is refused before it writes leaves no folder behind."""
    if not is_first_process():
        yield
        return
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    with exclusive(folder, "training"):
        try:
            yield
        finally:
            if made and [path.name for path in folder.iterdir()] == [".lock"]:
                with suppress(OSError):  # another job may have begun beside this one
                    (folder / ".lock").unlink()
                    for path in made:
                        path.rmdir()


def command_of(folder: Path) -> Command | None:
    """Of the run that has begun in this folder. Its first stage or its rounds stand for it."""
    rounds = [path for pattern in _ROUNDS for path in sorted(folder.glob(pattern))]
    for stage in folder, folder / "first_stage", *rounds:
        if latest := checkpoints.latest(stage / checkpoints.FOLDER):
            with suppress(ElfError, KeyError):  # the resume names the damage
                return Description.from_json(checkpoints.read(latest, verify=False)["elf"], str(latest)).command
    return None
