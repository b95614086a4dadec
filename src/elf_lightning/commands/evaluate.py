"""`elf validate` and `elf test`."""

from collections.abc import Sequence

from elf_lightning.callbacks.reporting import summary
from elf_lightning.commands import arguments, quiet_transformers, say
from elf_lightning.commands.best import best_command
from elf_lightning.runtime.errors import require
from elf_lightning.stages.stage import Stage

_IN_A_TEST = {"evaluation.num_samples": "evaluation.test_samples", "evaluation.sweep": "evaluation.test_sweep"}


def main(command: str, words: Sequence[str]) -> None:
    job = arguments.read(command, words, lambda _: _IN_A_TEST if command == "test" else {})
    split = "test" if command == "test" else "validation"
    require(job.model, f"Name the model to {command} with --weights or --ckpt_path.")
    assert job.model is not None
    quiet_transformers()
    # A run's own frontier and metrics are always the EMA's.
    stage = Stage(job.experiment(), job.folder / "raw_weights" if job.raw_weights else job.folder)
    if stage.generation.prompt_tokens is None and not stage.data.layout.has_source:
        stated, used = vars(stage.model.sampler), vars(stage.model.sampler.unconditional())
        for name in (key.removeprefix("sampler.") for key, _ in job.flags):
            require(stated.get(name) == used.get(name), f"--sampler.{name} needs --evaluation.prompt_tokens.")
    report = stage.evaluate(job.model, split)
    say(summary(report, stage.generation.shown, stage.generation.paper_system))
    for name, verb in ("perplexity", "is"), ("perplexity_bound", "is at most about"):
        if name in stage.model.held_out_losses:
            say(f"\nThe held-out perplexity {verb} {stage.model.held_out_losses[name]:.4g}, over this model's tokens.")
    say(f"\nThe samples and figures are in {stage.generation.folder}")
    say(best_command(report, job.model, job.configs, job.raw_weights))
