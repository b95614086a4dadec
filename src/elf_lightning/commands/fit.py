"""`elf fit`: train, continue or fine-tune."""

import shlex
from collections.abc import Sequence

from elf_lightning.callbacks.reporting import summary
from elf_lightning.commands import arguments, quiet_transformers, say, say_plan, say_what_next
from elf_lightning.commands.best import best_command
from elf_lightning.stages.folders import is_first_process
from elf_lightning.stages.planning import plan_training
from elf_lightning.stages.stage import Stage
from elf_lightning.stages.training import train
from elf_lightning.weights import checkpoints
from elf_lightning.weights.loader import load_weights


def main(command: str, words: Sequence[str]) -> None:
    job = arguments.read(command, words)
    quiet_transformers()
    if job.dry_run:
        say_plan(plan_training(job))
        return
    stage = train(job)
    if report := stage.generation.report:
        say("\n" + summary(report, stage.generation.shown))
        _show_prompts(stage)
    last = stage.folder / checkpoints.FOLDER / checkpoints.LAST
    say_what_next(last, stage.folder)
    if report and len(report.points) > 1 and is_first_process():
        say(best_command(report, load_weights(last), job.configs))


def _show_prompts(stage: Stage) -> None:
    fills_gaps = stage.model.family.fills_gaps
    prompts = [prompt for prompt, template in stage.generation.prompts.items() if fills_gaps or template.is_prefix]
    if prompts and is_first_process() and not stage.data.layout.has_source:
        model = stage.experiment.changed().model  # the trained one may be sharded over the ranks
        model.load(load_weights(stage.folder))
        for prompt, text in zip(prompts, model.pipeline()(prompts, progress=False), strict=True):
            say(f"\n  --prompt {shlex.quote(prompt)}\n    → {text}")
