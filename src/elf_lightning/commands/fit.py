"""`elf fit`: train, continue or fine-tune."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from lightning.pytorch.utilities import rank_zero_only

from elf_lightning.callbacks.reporting import summary
from elf_lightning.commands.inheriting import resolve, run_folder
from elf_lightning.commands.parsing import Inputs
from elf_lightning.commands.stage import Stage
from elf_lightning.settings import Settings, flatten, merge
from elf_lightning.weights import checkpoints
from elf_lightning.weights.loader import load_weights


def main(command: str, arguments: Sequence[str]) -> None:
    inputs = Inputs.parse(command, arguments)
    cli, settings, weights = resolve(command, inputs)
    folder = run_folder(settings, inputs, inputs.ckpt_path, "-tuned" if inputs.weights else "")
    start, asked = (None, weights) if inputs.ckpt_path else (weights, None)
    stage = Stage(cli, settings, folder)
    if settings["first_stage"] and weights is None:
        if checkpoints.latest(folder / "checkpoints") is None:  # once the second stage has begun, the first is final
            stage.generation.load_judge()  # a bad one should not wait for the second stage
            Stage(cli, _first_stage(settings), folder / "first_stage").fit()
        start = load_weights(folder / "first_stage") if (folder / "first_stage").exists() else None
    stage.fit(start, asked)
    if report := stage.generation.report:
        say("\n" + summary(report, stage.generation.shown))
    say(f"\nTo generate:  elf generate --weights {shlex.quote(str(folder / 'checkpoints' / 'last.ckpt'))}")
    point_to_tensorboard(folder)


def _first_stage(settings: Settings) -> Settings:
    first = merge(settings, {"first_stage": None, "evaluation": {"num_samples": 0}}, flatten(settings["first_stage"]))
    if 0 < settings["trainer"]["max_steps"] < first["trainer"]["max_steps"]:
        first["trainer"]["max_steps"] = settings["trainer"]["max_steps"]
    return first


@rank_zero_only
def say(text: str) -> None:
    print(text, flush=True)


def point_to_tensorboard(folder: Path) -> None:
    say(f"To see it all: tensorboard --logdir {shlex.quote(str(folder))}")
