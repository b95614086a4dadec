"""`elf distill`: the rounds of progressive distillation, each an ordinary training stage."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lightning.pytorch.utilities import rank_zero_only

from elf_lightning.atomic import write_text
from elf_lightning.callbacks.reporting import show
from elf_lightning.commands.fit import point_to_tensorboard, say
from elf_lightning.commands.inheriting import resolve, run_folder
from elf_lightning.commands.parsing import Inputs
from elf_lightning.commands.rounds import Rounds
from elf_lightning.commands.stage import Stage
from elf_lightning.commands.trainers import tensorboard
from elf_lightning.errors import require
from elf_lightning.evaluation import plots, tables
from elf_lightning.evaluation.report import Report
from elf_lightning.flow import Distillation
from elf_lightning.settings import merge
from elf_lightning.weights.loader import load_weights

# Here the flags for a run's length, rate and sampler mean those of a round.
_IN_A_ROUND = {
    f"--{section}.{name}": f"--distill.{name}"
    for section, names in {
        "trainer": ["max_steps", "max_epochs"],
        "model.optimizer": ["lr"],
        "model.schedule": ["warmup_epochs", "warmup_steps", "decay_share"],
        "sampler": ["gamma", "guidance"],
        "evaluation": ["sweep", "num_samples"],
    }.items()
    for name in names
}


def main(command: str, arguments: Sequence[str]) -> None:
    inputs = Inputs.parse(command, arguments, _IN_A_ROUND)
    require(inputs.weights, "Name the teacher with --weights. The same command continues a stopped distillation.")
    cli, settings, teacher = resolve(command, inputs)
    assert teacher is not None
    plan, root = Rounds(**settings["distill"]), run_folder(settings, inputs, None, "-distilled")
    objective = dict(settings["model"]["objective"])
    require(objective.pop("class_path") == "Objective", "Distillation extends the standard model.objective only.")

    start, cache = teacher, None
    reports: list[Report] = []
    for number, steps in enumerate(plan.rounds, 1):
        say(f"\nRound {number} of {len(plan.rounds)}: a student of {steps} steps")
        own = plan.settings_for(steps, settings)
        stage = Stage(cli, own, root / f"steps-{steps}")
        stage.require_fitting(teacher)
        frozen = teacher.network(stage.model.architecture, stage.model.embedder).eval().requires_grad_(False)
        stage.model.objective = Distillation(frozen, steps, plan.teacher_steps, **objective)
        stage.ledger.student = {"steps": steps, "teacher": teacher.fingerprint, "teacher_steps": plan.teacher_steps}
        if cache:  # every round embeds the same rows
            stage.model.cache = cache
        stage.fit(start)
        cache = stage.model.cache
        start = load_weights(stage.folder)
        if stage.generation.report is None:
            continue
        if not reports:
            baseline = Stage(cli, merge(own, {"evaluation": {"paper_system": None}}), root / "teacher")
            reports.append(baseline.report_on(teacher))
        reports.append(replace(stage.generation.report, name=f"{steps}-step student"))
        _compare(reports, root)
    say(f"\nTo generate:  elf generate --weights {shlex.quote(str(stage.folder))}")
    point_to_tensorboard(root)


@rank_zero_only
def _compare(reports: list[Report], root: Path) -> None:
    """The few-step report: the teacher and every student so far."""
    table = tables.steps_table(reports).text()
    figures = {name: figure for name, figure in plots.draw(reports).items() if name in ("steps", "seconds")}
    plots.save(figures, root)
    write_text(root / "few_steps.md", table + "\n")
    logger = tensorboard(root)
    show(
        [logger], {f"few_steps/{name}": f for name, f in figures.items()}, {"few_steps/table": table}, len(reports) - 1
    )
    logger.experiment.close()
    print(f"\n{table}", flush=True)
