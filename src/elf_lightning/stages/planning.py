"""What a job will cost, before it runs. Nothing is written but prepared rows, to the cache."""

import time
from collections.abc import Sequence
from dataclasses import replace

from elf_lightning.stages.distillation import round_stage
from elf_lightning.stages.job import Job
from elf_lightning.stages.stage import Stage
from elf_lightning.stages.stage_plan import Plan, StagePlanner
from elf_lightning.stages.training import first_stage_of
from elf_lightning.weights import checkpoints
from elf_lightning.weights.loader import load_weights


def plan_training(job: Job) -> Plan:
    """Of `train(job)`."""
    start_up = time.process_time()  # the imports, which one thread does
    plans: list[Plan] = []
    start, checkpoint = (None, job.model) if job.ckpt_path else (job.model, None)
    stage = Stage(job.experiment(), job.folder)
    family, (resume, _) = stage.model.family, stage.resume(checkpoint)
    if (stage.experiment.first_stage or family.pretraining) and job.model is None:
        if resume is None:
            first = Stage(first_stage_of(stage.experiment), job.folder / "first_stage")
            plans.append(StagePlanner(first, None, _steps_done(first)).plan())
            if family.pretraining:
                family.build_on(first.model.network.state_dict())
    elif resume:
        resume.check_origin(checkpoint or start)
    planner = StagePlanner(stage, resume.weights if resume else start, resume.step if resume else 0)
    if resume and "train" not in planner.hub_sets:
        resume.check_data(stage.data.rows("train").digest)
    return _total([*plans, planner.plan()], start_up)


def plan_distillation(job: Job) -> Plan:
    """Of `distil(job)`. The first teacher stands for each round's teacher and student."""
    start_up = time.process_time()  # the imports, which one thread does
    plans: list[Plan] = []
    experiment, teacher = job.experiment(), job.model
    assert experiment.distill is not None and teacher is not None
    stages: list[Stage] = []
    for number in range(len(experiment.distill.plan(experiment.model.family))):
        stages = [*stages[-1:], round_stage(experiment, job.folder, number, teacher, teacher)]  # they share caches
        planner = StagePlanner(stages[-1], teacher, _steps_done(stages[-1]))
        plans.append(planner.plan(scores_teacher=number == 0, is_first=not any(plan.steps for plan in plans)))
    return _total(plans, start_up)


def _steps_done(stage: Stage) -> int:
    latest = checkpoints.latest(stage.folder / checkpoints.FOLDER)
    return load_weights(latest).description.step if latest else 0


def _total(plans: Sequence[Plan], start_up: float) -> Plan:
    def summed(name: str) -> float | None:
        values = [getattr(plan, name) for plan in plans]
        return None if None in values else sum(values)

    steps, seconds = summed("steps"), summed("seconds")
    return replace(
        plans[-1],
        steps=None if steps is None else int(steps),
        tokens=summed("tokens"),
        operations=summed("operations"),
        seconds=None if seconds is None else start_up + seconds,
        peak_memory_gb=max((plan.peak_memory_gb for plan in plans if plan.peak_memory_gb), default=None),
        basis="counted" if any(plan.basis == "counted" for plan in plans) else "measured",
        to_download=list(dict.fromkeys(name for plan in plans for name in plan.to_download)),
        notes=list(dict.fromkeys(note for plan in plans for note in plan.notes)),
    )
