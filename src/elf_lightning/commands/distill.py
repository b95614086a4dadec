"""`elf distill`: distil a model by its family's method."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from lightning.pytorch.utilities import rank_zero_only

from elf_lightning.callbacks.dashboard import show
from elf_lightning.commands import arguments, quiet_transformers, say_plan, say_what_next
from elf_lightning.evaluation.reports import plots, tables
from elf_lightning.evaluation.reports.report import Report
from elf_lightning.runtime.atomic import write_text
from elf_lightning.runtime.errors import require
from elf_lightning.settings.classes import name_of
from elf_lightning.settings.mappings import lookup
from elf_lightning.settings.recipe import Recipe, find_family
from elf_lightning.stages.distillation import distil, method_of
from elf_lightning.stages.job import Job
from elf_lightning.stages.planning import plan_distillation
from elf_lightning.stages.trainers import tensorboard

# In this command, a flag of these sections that a round has too means that of the round.
_SECTIONS = ("trainer", "model.optimizer", "model.schedule", "sampler", "evaluation")


def main(command: str, words: Sequence[str]) -> None:
    job = arguments.read(command, words, flags_of_a_round)
    for key, value in job.flags:
        require(
            key not in ("sampler.steps", "evaluation.every_n_steps") or value is None,
            f"--{key} has no effect here: each student is evaluated at the end of its round, at its own steps and at "
            "those of --distill.sweep.",
        )
    quiet_transformers()
    if job.dry_run:
        say_plan(plan_distillation(job))
        return
    root = last = job.folder
    for last, reports in distil(job):  # noqa: B007
        if reports:
            _compare(reports, root)
    say_what_next(last, root)


def flags_of_a_round(job: Job) -> dict[str, str]:
    require(job.weights, "Name the teacher with --weights. The same command continues a stopped distillation.")
    assert job.model is not None
    recipe = Recipe(job.configs, job.flags)
    method = method_of(find_family(job.model.description.family, recipe.parser))
    named = lookup(recipe.stated(), "distill.class_path")
    method = next((other for other in method.alternatives if name_of(other) == named), method)
    return {f"{section}.{field.name}": f"distill.{field.name}" for section in _SECTIONS for field in fields(method)}


@rank_zero_only
def _compare(reports: list[Report], root: Path) -> None:
    """The few-step report: the teacher and every student so far."""
    table = tables.steps_table(reports).text()
    figures = {name: figure for name, figure in plots.draw(reports).items() if name in ("steps", "seconds")}
    plots.save(figures, root)
    write_text(root / "few_steps.md", table + "\n")
    logger = tensorboard(root)
    show(logger, "few_steps", figures, {"table": table}, len(reports) - 1)
    logger.experiment.close()
    print(f"\n{table}", flush=True)
