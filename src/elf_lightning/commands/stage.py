"""One Trainer with its model, data and callbacks, in one folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import yaml
from filelock import FileLock, Timeout
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.utilities import rank_zero_info

from elf_lightning.atomic import write_text
from elf_lightning.callbacks.generation import Generation
from elf_lightning.callbacks.monitor import Monitor
from elf_lightning.callbacks.stopping import SignalFlag
from elf_lightning.commands import quiet_transformers
from elf_lightning.commands.parsing import ExperimentCLI
from elf_lightning.commands.resuming import find_resume
from elf_lightning.commands.trainers import make_trainer
from elf_lightning.data.layout import Layout
from elf_lightning.data.modules import RowDataModule
from elf_lightning.errors import ElfError, require
from elf_lightning.evaluation.report import REPORT, Report
from elf_lightning.settings import Settings, lookup, merge
from elf_lightning.training.ledger import Ledger
from elf_lightning.training.module import ELF
from elf_lightning.weights.model import Weights


class Stage:
    """Everything that can fail is checked before the Trainer starts, and so before any rank waits for another."""

    def __init__(self, cli: ExperimentCLI, settings: Settings, folder: Path) -> None:
        quiet_transformers()
        self.folder = folder
        self.settings = cli.complete(merge(settings, {"trainer": {"default_root_dir": str(folder.absolute())}}))
        parts = cli.build(self.settings)
        self.model: ELF = parts.model
        self.data: RowDataModule = parts.data
        self.ledger = Ledger(self.model, self.settings)
        self._trainer_options = parts.trainer.as_dict()

        self.generation: Generation = parts.evaluation
        generation, saver, signals = self.generation, parts.checkpoints, SignalFlag()
        generation.sampler, generation.ema, generation.run_name = parts.sampler, parts.ema, folder.resolve().name
        saver.signals = generation.signals = signals
        saver.describe = generation.describe = self.ledger.describe
        saver.is_evaluated = generation.is_due
        monitor = Monitor(lambda: self.ledger.flops_per_row, parts.trainer.enable_progress_bar is not False)
        # In this order: the EMA has the step before it is saved, and the step is saved before it is evaluated.
        self.training_callbacks: list[Callback] = [signals, parts.ema, monitor, saver, generation]

    def fit(self, start: Weights | None = None, asked: Weights | None = None) -> None:
        """Train from new weights or from `start`, or continue this folder's run or the checkpoint `asked`."""
        resume = find_resume(self.folder, asked)
        if resume:
            resume.check_settings(self.settings, self.ledger.student)
            resume.check_origin(asked or start)
        done = resume.weights.description.step if resume else 0
        trainer = make_trainer(self._trainer_options, self.training_callbacks, training=True, first_step=done)
        require(
            trainer.world_size <= self.data.batch_size,
            f"A batch of {self.data.batch_size} rows cannot be shared by {trainer.world_size} devices.",
        )
        self._build(resume.weights if resume else start, training=True)
        if resume:
            resume.check_data(self.data.rows("train").digest)
            elsewhere = resume.path.parent.resolve() != (self.folder / "checkpoints").resolve()
            self.ledger.continue_from(resume.weights, in_a_new_folder=elsewhere)
        elif start:
            self.ledger.start_from(start)
        steps = self.model.limit_steps(trainer)
        if resume and done >= steps:
            rank_zero_info(f"{resume.path} has finished its {steps:,} steps. Raise --trainer.max_steps to train on.")
            if self.generation.counts["validation"]:  # it may have been stopped in its last evaluation
                self.report_on(resume.weights)
            return
        self.generation.check(self.data, "validation")
        with self._own_folder(trainer):
            parameters = sum(p.numel() for p in self.model.network.parameters())
            rank_zero_info(f"Training {parameters:,} parameters from step {done:,} to {steps:,} in {self.folder}")
            trainer.fit(self.model, datamodule=self.data, ckpt_path=resume.path if resume else None)

    def evaluate(self, weights: Weights, split: str) -> None:
        trainer = make_trainer(self._trainer_options, [self.generation.signals, self.generation], training=False)
        self._build(weights, training=False)
        require(split == "test" or self.generation.counts[split], "evaluation.num_samples is 0: nothing to score.")
        self.generation.describe = lambda: replace(weights.description, settings=self.settings)
        self.generation.check(self.data, split)
        (trainer.test if split == "test" else trainer.validate)(self.model, datamodule=self.data, verbose=False)

    def report_on(self, weights: Weights) -> Report:
        """The validation report of these weights under these settings: the folder's, if it is that, else a new one."""
        if (self.folder / REPORT).exists():
            report = Report.load(self.folder)
            if report.step == weights.description.step and self.generation.would_repeat(report, self.data):
                self.generation.report = report
                return report
        self.evaluate(weights, "validation")
        assert self.generation.report is not None
        return self.generation.report

    def require_fitting(self, weights: Weights) -> None:
        """Refuse weights of another task, tokenizer, shape or encoder."""
        task, wanted = Layout.of(weights.description.settings["data"]).task, self.data.layout.task
        require(task == wanted, f"{weights.name} is a model for {task}, but the experiment is for {wanted}.")
        if self.data.tokenizer_name == lookup(weights.description.settings, "data.tokenizer"):
            self.data.tokenizer = weights.tokenizer
        require(
            self.data.tokenizer.has_pieces_of(weights.tokenizer),
            f"{weights.name} was trained with another tokenizer than '{self.data.tokenizer_name}'.",
        )
        weights.network(self.model.architecture, self.model.embedder)  # a shape names a misfit best
        weights.require_same_model(self.settings)

    def _build(self, weights: Weights | None, training: bool) -> None:
        if weights:
            self.require_fitting(weights)
        self.model.embedder.check(self.data.tokenizer, self.data.layout.length)
        if training:
            if self.data.source("train") and not self.data.is_prepared("train"):
                self.generation.load_judge()  # before hours of tokenising a hub set, but after a quick local file
            _ = self.data.steps_per_epoch, self.data.rows("validation")
        self.model.build(self.data, training, weights)

    @contextmanager
    def _own_folder(self, trainer: Trainer) -> Iterator[None]:
        """Keep a second job out of the folder. The system frees the lock however this one ends."""
        if not trainer.is_global_zero:
            yield
            return
        (self.folder / "checkpoints").mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.folder / ".lock").acquire(timeout=0)
        except Timeout as error:
            raise ElfError(f"Another job is training in {self.folder} right now.") from error
        with held:
            for leftover in (self.folder / "checkpoints").glob(".*.tmp"):
                leftover.unlink()
            write_text(self.folder / "config.yaml", yaml.safe_dump(self.settings, sort_keys=False))
            yield
