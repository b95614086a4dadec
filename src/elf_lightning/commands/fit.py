"""`elf fit`: train, continue or fine-tune."""

import shlex
from collections.abc import Sequence

from elf_lightning.callbacks.reporting import summary
from elf_lightning.commands import arguments, point_to_tensorboard, quiet_transformers, say
from elf_lightning.stages.job import Job
from elf_lightning.stages.training import train
from elf_lightning.weights import checkpoints


def main(command: str, words: Sequence[str]) -> None:
    given = arguments.read(command, words)
    job = Job(**given, fine_tunes=bool(given["weights"]))
    quiet_transformers()
    stage = train(job)
    if report := stage.generation.report:
        say("\n" + summary(report, stage.generation.shown))
    last = stage.folder / checkpoints.FOLDER / checkpoints.LAST
    say(f"\nTo generate:  elf generate --weights {shlex.quote(str(last))}")
    point_to_tensorboard(stage.folder)
