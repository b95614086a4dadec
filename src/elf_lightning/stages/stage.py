"""One experiment in one folder, trained or evaluated by one Trainer."""

import os
from collections.abc import Sequence
from pathlib import Path

from lightning.pytorch import Callback
from lightning.pytorch.utilities import rank_zero_info

from elf_lightning.callbacks.checkpoints import keep_if_best
from elf_lightning.callbacks.reporting import results_folder
from elf_lightning.evaluation.reports.formats import read_fingerprint
from elf_lightning.evaluation.reports.report import REPORT, Report
from elf_lightning.evaluation.reports.runs import load_run
from elf_lightning.runtime.atomic import write_text
from elf_lightning.runtime.errors import require
from elf_lightning.settings.files import to_yaml
from elf_lightning.settings.mappings import lookup, merge
from elf_lightning.stages.experiment import Experiment
from elf_lightning.stages.folders import is_first_process
from elf_lightning.stages.resuming import Resume, find_resume
from elf_lightning.stages.tracking import Tracking
from elf_lightning.stages.trainers import make_trainer
from elf_lightning.training.cost import parameters_of
from elf_lightning.training.requirements import require_a_row_for_each_rank, require_fit_for_a_command
from elf_lightning.weights import checkpoints
from elf_lightning.weights.model import Weights

#: In a stage's folder: the path of the report that its latest command ended with.
LAST_REPORT = "last_report.txt"


class Stage:
    """Everything that can fail is checked before the Trainer starts, and so before any rank waits for another.

    Whoever trains a stage owns its folder first.
    """

    def __init__(self, experiment: Experiment, folder: Path) -> None:
        self.experiment, self.folder = experiment, folder
        self.model, self.data, self.generation = experiment.model, experiment.data, experiment.evaluation
        self.settings = merge(experiment.settings, {"trainer": {"default_root_dir": str(folder.absolute())}})
        self.model.provenance.settings = self.settings

    def resume(self, checkpoint: Weights | None = None) -> tuple[Resume | None, list[str]]:
        """The checkpoint that this stage continues from, and the settings that change with that."""
        resume = find_resume(self.folder, checkpoint)
        return resume, resume.check_settings(self.model, self.settings) if resume else []

    @property
    def limits(self) -> dict[str, int]:
        """The steps that each limit allows, by its flag."""
        options = self.experiment.trainer_options
        limits = {
            "--trainer.max_steps": options["max_steps"],
            "--trainer.max_epochs": (options["max_epochs"] or 0) * self.data.steps_per_epoch,
            "--model.schedule.max_operations": self.model.affordable_steps() or 0,
        }
        require(max(limits.values()) > 0, "The run has no length. Set --trainer.max_steps or --trainer.max_epochs.")
        return {flag: steps for flag, steps in limits.items() if steps > 0}

    @property
    def steps(self) -> int:
        return min(self.limits.values())

    def fit(
        self,
        start: Weights | None = None,
        checkpoint: Weights | None = None,
        extra: Sequence[Callback] = (),
        is_final: bool = False,
    ) -> None:
        """Train from new weights or from `start`, or continue this folder's run or that of `checkpoint`.

        A run that `is_final` takes no more steps, even if a callback had stopped it early.
        """
        resume, changes = self.resume(checkpoint)
        done, options = resume.step if resume else 0, self._options(self.folder)
        tracking = Tracking(self.folder)
        trainer = make_trainer(options, [*extra, tracking, *self.experiment.callbacks], training=True, first_step=done)
        require_fit_for_a_command(trainer)
        require_a_row_for_each_rank(trainer, self.data.batch_size)
        if resume:
            resume.check_origin(checkpoint or start)
            elsewhere = resume.path.parent.resolve() != (self.folder / checkpoints.FOLDER).resolve()
            self.model.load(resume.weights, resuming=True, in_a_new_folder=elsewhere)
        elif start:
            self.model.start_from(start, self.data.layout)
        self.model.bind_data(self.data, training=True, before_tokenising=self._load_judge_before_long_work)
        if resume:
            resume.check_data(self.data.rows("train").digest)
        if changes:
            rank_zero_info(f"Applying changed settings: {'; '.join(changes)}")
        if resume and (is_final or done >= self.steps):
            reached = " and ".join(flag for flag, steps in self.limits.items() if steps <= done)
            self._finish(resume, "" if is_final else f" Raise {reached} to go on.")
            return
        steps, weights = self.steps, parameters_of(self.model.network)
        self.generation.check(self.model)
        if is_first_process():
            (self.folder / checkpoints.FOLDER).mkdir(parents=True, exist_ok=True)
            for leftover in (self.folder / checkpoints.FOLDER).glob(".*.tmp"):
                leftover.unlink()
            write_text(self.folder / "config.yaml", to_yaml(self.settings))
        rank_zero_info(f"Training {weights:,} parameters from step {done:,} to {steps:,} in {self.folder}")
        tracking.join(trainer, continues=resume is not None)
        trainer.fit(self.model, datamodule=self.data, ckpt_path=resume.path if resume else None, weights_only=True)
        if resume and trainer.global_step == done:
            self._finish(resume, " Its time is up, counted over all its jobs. Raise --trainer.max_time to go on.")
        self._name_last_report()

    def _finish(self, resume: Resume, advice: str) -> None:
        rank_zero_info(f"{resume.path} has finished its {resume.step:,} steps.{advice}")
        if self.generation.counts["validation"]:  # it may have been stopped in its last evaluation
            report = self.evaluate(resume.weights, may_reuse=True)
            if is_first_process():
                keep_if_best(self.folder / checkpoints.FOLDER, report)

    def _load_judge_before_long_work(self) -> None:
        """A judge that cannot be loaded should not show only after hours of tokenising a hub's set."""
        if self.data.source("train") and not self.data.is_prepared("train"):
            self.generation.load_judge(self.data.layout.has_source)

    def evaluate(self, weights: Weights, split: str = "validation", may_reuse: bool = False) -> Report:
        """With `may_reuse`, the folder's report serves if it is of these weights under these settings."""
        self.load_to_score(weights, split)
        fingerprint = self.generation.evaluator(self.model, split).fingerprint(self.model.network)
        folder = results_folder(self.folder, self.model, split, fingerprint)
        if may_reuse and (folder / REPORT).exists() and fingerprint.repeats(read_fingerprint(folder / REPORT)):
            self.generation.report, self.generation.folder = load_run(folder / REPORT, self.folder.name)
        else:
            trainer = make_trainer(self._options(folder), [self.generation], training=False)
            require_fit_for_a_command(trainer)
            Tracking(self.folder).join(trainer, continues=True)
            (trainer.test if split == "test" else trainer.validate)(self.model, datamodule=self.data, verbose=False)
        self._name_last_report()
        assert self.generation.report is not None
        return self.generation.report

    def _name_last_report(self) -> None:
        if self.generation.report and self.generation.folder and is_first_process():
            report = os.path.relpath(self.generation.folder / REPORT, self.folder)
            write_text(self.folder / LAST_REPORT, Path(report).as_posix() + "\n")

    def load_to_score(self, weights: Weights, split: str = "validation") -> None:
        """Load the weights, and refuse to hold rows out of their training data if that has changed."""
        self.model.load(weights)
        self.model.bind_data(self.data, training=False)
        description = weights.description
        is_own_data = lookup(description.settings, "data.train") == self.settings["data"].get("train")
        is_scored = self.generation.counts[split] != 0
        if is_scored and is_own_data and description.data_digest and self.data.origin(split)[0] == "train":
            require(
                not self.data.is_prepared(split) or self._holds_out_as_in_training(weights),
                f"The training data has changed since {weights.name} was saved, so the rows that it holds out now may "
                f"be ones that the model was trained on. Name the rows to score with --data.{split}.",
            )

    def _holds_out_as_in_training(self, weights: Weights) -> bool:
        rows = trained = self.data.rows("train")
        lengths = {name: lookup(weights.description.settings, f"data.{name}") for name in ("length", "source_length")}
        lengths = {name: length for name, length in lengths.items() if length != self.settings["data"].get(name)}
        if lengths:  # the digest is of rows, so the same text has another at another length
            data = self.experiment.changed({"data": lengths}).data
            data.use_tokenizer(self.data.tokenizer)
            trained = data.rows("train")
        holds_out_no_more: bool = rows.summary["held_out"] <= trained.summary["held_out"]
        return trained.digest == weights.description.data_digest and holds_out_no_more

    def _options(self, folder: Path) -> dict[str, object]:
        return self.experiment.trainer_options | {"default_root_dir": str(folder.absolute())}
