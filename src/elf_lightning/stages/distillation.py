"""The one loop over the rounds of any family's distillation. Each round is an ordinary training stage."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_info

from elf_lightning.core.family import Family
from elf_lightning.core.rounds import Round, Rounds
from elf_lightning.evaluation.reports.report import Report
from elf_lightning.runtime.errors import ElfError, require
from elf_lightning.settings.classes import name_of, subclasses
from elf_lightning.settings.mappings import Settings, merge, select
from elf_lightning.stages.experiment import Experiment
from elf_lightning.stages.folders import is_first_process, owning
from elf_lightning.stages.job import Job
from elf_lightning.stages.stage import Stage
from elf_lightning.training.average import AnchoredAverage
from elf_lightning.training.distillation_round import DistillationRound
from elf_lightning.training.module import language_model
from elf_lightning.weights.checkpoints import name_last_student
from elf_lightning.weights.loader import load_weights, locate
from elf_lightning.weights.model import Weights

_LENGTH = ("trainer.max_steps", "trainer.max_epochs")
_NEW_FOLDER = "For a new distillation, name another folder with --trainer.default_root_dir."


def method_of(family: type[Family]) -> type[Rounds]:
    if family.Rounds is None:
        others = sorted({name_of(other) for other in subclasses(Family) if other.Rounds})  # type: ignore[attr-defined]
        raise ElfError(f"{name_of(family)} models have no distillation. These families do: {', '.join(others)}.")
    return family.Rounds


def distil(job: Job) -> Iterator[tuple[Path, list[Report]]]:
    """After each round, yield its folder, and the reports of the teacher and of every student so far."""
    with owning(root := job.folder):
        original, experiment = job.model, job.experiment()
        method = experiment.distill
        assert original is not None and method is not None
        plan = method.plan(experiment.model.family)
        folders = [_folder_of(root, round) for round in plan]

        def stage_of(number: int, teacher: Weights) -> Stage:
            before = folders[:number] if method.carries_optimizer else []
            carried = sum(load_weights(folder).description.step for folder in before)
            return round_stage(experiment, root, number, original, teacher, carried)

        def teacher_stage() -> Stage:
            alike = plan[0] if method.teacher_samples_alike else replace(plan[0], settings={})
            changes = _settings_of(alike, method, experiment, is_first=True)
            return Stage(experiment.changed(changes, {"evaluation": {"paper_system": None}}), root / "teacher")

        def teacher_of(number: int) -> Weights:
            is_last_student = number and method.learns_from_last_student
            return load_weights(folders[number - 1], raw=method.carries_optimizer) if is_last_student else original

        # A round that trains on would pull the ground from under those after it, so that is refused before any write.
        begun = [number for number, folder in enumerate(folders) if any(folder.glob("checkpoints/*.ckpt"))]
        for number in begun:
            require(number == 0 or number - 1 in begun, f"{folders[number]} started from other weights. {_NEW_FOLDER}")
            stage = stage_of(number, teacher_of(number))
            resume, _ = stage.resume()
            assert resume is not None
            resume.check_origin(load_weights(folders[number - 1], raw=method.carries_optimizer) if number else original)
            stage.model.load(resume.weights)
            # A budget of operations becomes steps by a count of the round's loss, which must be prepared for that.
            stage.model.bind_data(stage.data, training=bool(stage.model.schedule.max_operations))
            # With the length that it had, a round that ended short of it was stopped by a callback or by the time.
            lengths = [select(side, *_LENGTH) for side in (resume.weights.description.settings, stage.settings)]
            require(
                number == begun[-1] or resume.step >= stage.steps or lengths[0] == lengths[1],
                f"{folders[number]} would train on to step {stage.steps:,}, but the next round has begun from its step "
                f"{resume.step:,}. {_NEW_FOLDER}",
            )

        teacher_stage().load_to_score(original)  # the teacher is scored only after the first round

        reports: list[Report] = []
        stages: list[Stage] = []
        start = original
        for number, round in enumerate(plan):
            rank_zero_info(f"\nRound {number + 1} of {len(plan)}: {round.name or f'a student of {round.steps} steps'}")
            stages = [*stages[-1:], stage_of(number, teacher_of(number))]  # the one before has caches to share
            carried = [_CarryOver(locate(str(folders[number - 1])))] if number and method.carries_optimizer else []
            with owning(folders[number]):
                stages[-1].fit(start, extra=carried, is_final=number + 1 in begun)
            start = load_weights(folders[number], raw=method.carries_optimizer)
            if report := stages[-1].generation.report:
                if not reports:
                    reports.append(teacher_stage().evaluate(original, may_reuse=True))
                reports.append(replace(report, name=round.name or f"{round.steps}-step student"))
            yield folders[number], reports
        if is_first_process():
            name_last_student(folders[-1])


def round_stage(
    experiment: Experiment, root: Path, number: int, original: Weights, teacher: Weights, carried_steps: int = 0
) -> Stage:
    """`original` is the first round's teacher, and `teacher` this round's."""
    method = experiment.distill
    assert method is not None
    round = method.plan(experiment.model.family)[number]
    stage = Stage(experiment.changed(_settings_of(round, method, experiment, number == 0)), _folder_of(root, round))
    stage.model.learn_from(DistillationRound(stage.model.family, method, round, teacher, stage.folder, carried_steps))
    if round.original_share:
        stage.model.average = AnchoredAverage(original.tensors, round.original_share)
    return stage


def _folder_of(root: Path, round: Round) -> Path:
    return root / (f"round-{round.name}" if round.name else f"steps-{round.steps}")


def _settings_of(round: Round, method: Rounds, experiment: Experiment, is_first: bool) -> Settings:
    """What differs from the experiment as this round trains, samples and stores it."""
    method = replace(method, **{name: value for name, value in round.defaults.items() if getattr(method, name) is None})
    optimizer = experiment.settings["model"]["optimizer"]
    if method.lr is not None:
        scaled = {"adam_lr": optimizer["adam_lr"] * method.lr / optimizer["lr"]} if optimizer.get("adam_lr") else {}
        optimizer = optimizer | scaled | {"lr": method.lr}
    schedule = {name: getattr(method, name) for name in ("warmup_epochs", "warmup_steps", "decay_share")}
    if method.carries_optimizer and not is_first:
        schedule["warmup_steps"] = 0
    evaluation: Settings = {"sweep": method.sweep, "every_n_steps": None, "paper_system": None}
    if system := experiment.evaluation.paper_system:
        evaluation["paper_system"] = method.paper_system(system, round, experiment.model.family)
    evaluation |= {} if method.num_samples is None else {"num_samples": method.num_samples}
    evaluation |= {} if method.use_judge else {"judge": None}
    changes = {
        "trainer": {"max_epochs": method.max_epochs, "max_steps": method.max_steps or -1},
        "model": {"optimizer": optimizer, "schedule": schedule},
        "evaluation": evaluation,
        "first_stage": None,
    }
    return merge(changes, round.settings)


class _CarryOver(Callback):
    """Starts a round with the optimizer's moments and the EMA of `checkpoint`, unless it continues from its own."""

    def __init__(self, checkpoint: Path) -> None:
        self.checkpoint = checkpoint

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.global_step == 0:
            model, saved = language_model(pl_module), torch.load(self.checkpoint, "cpu", weights_only=True)
            trainer.strategy.load_optimizer_state_dict(saved)
            if model.average:
                model.average.start(model.network, saved["ema"])
