"""`elf validate` and `elf test`."""

from collections.abc import Sequence

from elf_lightning.callbacks.reporting import summary
from elf_lightning.commands.fit import say
from elf_lightning.commands.inheriting import resolve, run_folder
from elf_lightning.commands.parsing import Inputs
from elf_lightning.commands.stage import Stage
from elf_lightning.errors import require

_IN_A_TEST = {"--evaluation.num_samples": "--evaluation.test_samples", "--evaluation.sweep": "--evaluation.test_sweep"}


def main(command: str, arguments: Sequence[str]) -> None:
    inputs = Inputs.parse(command, arguments, _IN_A_TEST if command == "test" else None)
    require(inputs.weights or inputs.ckpt_path, f"Name the model to {command} with --weights or --ckpt_path.")
    cli, settings, weights = resolve(command, inputs)
    assert weights is not None
    folder = run_folder(settings, inputs, weights.name, f"-{command}")
    # A run's own frontier and metrics are always the EMA's.
    stage = Stage(cli, settings, folder / "raw_weights" if inputs.raw_weights else folder)
    stage.evaluate(weights, "test" if command == "test" else "validation")
    generation, report = stage.generation, stage.generation.report
    assert report is not None
    say(summary(report, generation.shown, generation.paper_system))
    say(f"\nThe samples and figures are in {stage.folder}")
