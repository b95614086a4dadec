"""One Trainer with its model, data and callbacks, in one folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_info
from lightning.pytorch.utilities.exceptions import MisconfigurationException


from elf_lightning.atomic import write_text
from elf_lightning.callbacks.checkpoints import AtomicIO, Checkpoints
from elf_lightning.callbacks.generation import Generation
from elf_lightning.callbacks.monitor import Monitor
from elf_lightning.callbacks.stopping import SignalFlag
from elf_lightning.commands import quiet_transformers
from elf_lightning.commands.parsing import ExperimentCLI
from elf_lightning.commands.resuming import find_resume
from elf_lightning.data.layout import Layout
from elf_lightning.data.modules import RowDataModule
from elf_lightning.errors import ElfError, first_line, require, require_at_least
from elf_lightning.evaluation.report import REPORT, Report
from elf_lightning.settings import Settings, lookup, merge
from elf_lightning.training.ledger import Ledger
from elf_lightning.training.module import ELF
from elf_lightning.training.sharding import strategy_named
from elf_lightning.weights.model import Weights

# Trainer options that would break "one batch is one step of an endless stream": the value each keeps, and what to use.
_TAKEN_OVER = {
    "accumulate_grad_batches": (1, "Accumulation follows from --data.batch_size and --model.micro_batch_size."),
    "gradient_clip_val": (None, "Use --model.max_gradient_norm."),
    "limit_train_batches": (None, "Use --trainer.max_steps."),
    "overfit_batches": (0.0, "Train on a small file."),
    "fast_dev_run": (False, "Use --config smoke."),
    "max_time": (None, "Send SIGTERM, as `timeout` does: the run saves and stops."),
    "check_val_every_n_epoch": (None, "Use --trainer.val_check_interval, in steps."),
    "enable_checkpointing": (False, "Checkpoints are always written: see the --checkpoints settings."),
    "use_distributed_sampler": (False, "The data deals its own rows to the ranks."),
}


class Stage:
    """Everything that can fail is checked before the Trainer starts, and so before any rank waits for another."""

    def __init__(self, cli: ExperimentCLI, settings: Settings, folder: Path) -> None:
        quiet_transformers()
        self.folder = folder
        self.settings = cli.complete(merge(settings, {"trainer": {"default_root_dir": str(folder.absolute())}}))
        self._parts = parts = cli.build(self.settings)
        self.model: ELF = parts.model
        self.data: RowDataModule = parts.data
        self.generation: Generation = parts.evaluation
        self.generation.sampler, self.generation.ema = parts.sampler, parts.ema
        self.generation.run_name = folder.resolve().name
        self.ledger = Ledger(self.model, self.settings)
        self.generation.describe = self.ledger.describe
        self.extra_callbacks: list[Any] = _listed(parts.trainer.callbacks)
        for name, (value, advice) in _TAKEN_OVER.items():
            require(parts.trainer[name] == value, f"trainer.{name} cannot be changed. {advice}")
        require(type(parts.trainer.val_check_interval) is int, "trainer.val_check_interval is a number of steps.")
        require(parts.trainer.max_steps == -1 or parts.trainer.max_steps > 0, "trainer.max_steps must be at least 1.")
        require_at_least(1, **{k: parts.trainer[k] for k in ("max_epochs", "val_check_interval", "log_every_n_steps")})

    def fit(self, start: Weights | None = None, asked: Weights | None = None) -> None:
        """Train from new weights or from `start`, or continue this folder's run or the one of the checkpoint `asked`."""
        resume = find_resume(self.folder, start, asked)
        if resume:
            resume.check_settings(self.settings, self.ledger.student)
        trainer = self._trainer(training=True, first_step=resume.weights.description.step if resume else 0)
        self._start_from(resume.weights if resume else start, training=True)
        if resume:
            resume.check_data(self.data.rows("train").digest)
            elsewhere = resume.path.parent.resolve() != (self.folder / "checkpoints").resolve()
            self.ledger.continue_from(resume.weights, in_a_new_folder=elsewhere)
        elif start:
            self.ledger.start_from(start)
        steps = self.model.limit_steps(trainer)
        if resume and resume.weights.description.step >= steps:
            rank_zero_info(f"{resume.path} has finished its {steps:,} steps. Raise --trainer.max_steps to train on.")
            if self.generation.counts["validation"]:  # it may have been stopped in its last evaluation
                self.report_on(resume.weights)
            return
        self.generation.check(self.data, "validation")
        with self._own_folder(trainer):
            parameters = sum(p.numel() for p in self.model.network.parameters())
            began = f"from step {resume.weights.description.step:,}" if resume else "from the start"
            rank_zero_info(f"Training {parameters:,} parameters for {steps:,} steps, {began}, in {self.folder}")
            trainer.fit(self.model, datamodule=self.data, ckpt_path=resume.path if resume else None)

    def evaluate(self, weights: Weights, split: str) -> None:
        trainer = self._trainer(training=False)
        self._start_from(weights, training=False)
        self.generation.describe = lambda: replace(weights.description, settings=self.settings)
        self.generation.check(self.data, split)
        if self.data.is_at_hand(split):
            self.data.rows(split)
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
            self.data.tokenizer.pieces == weights.tokenizer.pieces,
            f"{weights.name} was trained with another tokenizer than '{self.data.tokenizer_name}'.",
        )
        weights.network(self.model.architecture, self.model.embedder)  # a shape names a misfit best
        weights.require_same_model(self.settings)

    def _start_from(self, weights: Weights | None, training: bool) -> None:
        if weights:
            self.require_fitting(weights)
        if training:
            _ = self.data.steps_per_epoch, self.data.rows("validation")
        self.model.build(self.data, training, weights)

    def _trainer(self, training: bool, first_step: int = 0) -> Trainer:
        parts, generation, signals = self._parts, self.generation, SignalFlag()
        options: dict[str, Any] = parts.trainer.as_dict()
        saver: Checkpoints = parts.checkpoints
        saver.signals = generation.signals = signals
        saver.describe = self.ledger.describe
        saver.is_evaluated = generation.is_due
        monitor = Monitor(lambda: self.ledger.flops_per_row, progress_bar=options["enable_progress_bar"] is not False)
        # In this order: the EMA has the step before it is saved, and the step is saved before it is evaluated.
        ours = [signals, parts.ema, monitor, saver, generation] if training else [generation]
        options |= {"callbacks": ours + self.extra_callbacks, "enable_progress_bar": False}
        options["plugins"] = [AtomicIO(), *_listed(options["plugins"])]
        # Evaluation holds the whole network on each rank, so it has nothing to shard.
        options["strategy"] = strategy_named("ddp" if options["strategy"] == "fsdp" and not training else options["strategy"])
        if options["logger"] in (None, True):
            purge = {"purge_step": first_step + 1} if first_step else {}  # hides what a killed run logged past its save
            options["logger"] = TensorBoardLogger(self.folder, name="", version="", default_hp_metric=False, **purge)
        try:
            trainer = Trainer(**options | {"enable_autolog_hparams": False})
        except (MisconfigurationException, ValueError, TypeError) as error:
            raise ElfError(f"trainer: {first_line(error)}") from error
        require(
            trainer.precision in ("32-true", "bf16-mixed"),
            f"trainer.precision must be 32-true or bf16-mixed, not {trainer.precision}.",
        )
        require(
            not training or trainer.world_size <= self.data.batch_size,
            f"A batch of {self.data.batch_size} rows cannot be shared by {trainer.world_size} devices.",
        )
        return trainer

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


def _listed(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]
