"""Writing checkpoints that are whole or absent."""

import os
import shutil
import time
from contextlib import suppress
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.utilities import rank_zero_info

from elf_lightning.callbacks.stopping import signals
from elf_lightning.core.ranks import all_reduce_max
from elf_lightning.evaluation.reports.formats import read_fingerprint, read_result, write_result
from elf_lightning.evaluation.reports.report import Report
from elf_lightning.runtime.atomic import replacing
from elf_lightning.runtime.errors import ElfError, require, require_at_least, require_positive
from elf_lightning.training.module import language_model
from elf_lightning.weights import checkpoints


class _AtomicIO(TorchCheckpointIO):
    """Notes a failure instead of raising it, since the other ranks are waiting and must hear of it."""

    failure: str | None = None

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if not all(t.isfinite().all() for t in (*checkpoint["state_dict"].values(), *checkpoint["ema"].values())):
            self.failure = "the weights are not finite"
            return
        try:
            with replacing(Path(path)) as file:
                torch.save(checkpoint, file)
        except (OSError, RuntimeError) as error:  # torch wraps the file's error in one of its own
            cause = error if isinstance(error, OSError) else error.__context__ or error
            self.failure = getattr(cause, "strerror", None) or str(cause)


class Checkpoints(Checkpoint):
    """Saves by steps, by the clock, before each evaluation, and however training ends, short of a kill.

    Args:
        every_n_steps: Steps between checkpoints.
        every_n_minutes: The longest time without one.
        keep: How many to keep. `last.ckpt` is the newest of them under a second name, and `best.ckpt` is an extra.
    """

    def __init__(self, every_n_steps: int = 2000, every_n_minutes: float = 30.0, keep: int = 3) -> None:
        require_at_least(1, every_n_steps=every_n_steps, keep=keep)
        require_positive(every_n_minutes=every_n_minutes)
        self.every_n_steps, self.every_n_minutes, self.keep = every_n_steps, every_n_minutes, keep
        self.dirpath: Path | None = None
        self._tried_step: int | None = None  # None outside training
        self._saved_at = 0.0

    @property
    def best_model_path(self) -> str:
        """What `ckpt_path="best"` means: the best evaluated step, or else the last."""
        paths = (self.dirpath / name for name in (checkpoints.BEST, checkpoints.LAST) if self.dirpath)
        return str(next(filter(Path.exists, paths), ""))

    @best_model_path.setter
    def best_model_path(self, path: str) -> None:
        """A spawning strategy hands the path back to the process that started the ranks."""
        self.dirpath = Path(path).parent if path else self.dirpath

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.dirpath = Path(trainer.default_root_dir, checkpoints.FOLDER)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert self.dirpath is not None
        other = trainer.strategy.broadcast(checkpoints.latest(self.dirpath))
        require(
            other is None or trainer.global_step > 0,
            f"{other} belongs to another run. Continue that with ckpt_path, or give the Trainer another "
            "default_root_dir.",
        )
        self._tried_step, self._saved_at = trainer.global_step, time.monotonic()
        signals.listen()

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        model, step = language_model(pl_module), trainer.global_step
        overdue = time.monotonic() - self._saved_at > 60 * self.every_n_minutes
        received, by_clock = all_reduce_max(trainer.strategy.root_device, signals.received, overdue)
        # A run that is diverging must not push out the checkpoints from before it did.
        routine = (by_clock or step % self.every_n_steps == 0) and not model.steps.last_was_skipped
        if received or routine or model.is_last_step:
            self.save(trainer)
        if received:
            raise signals.stop(received, f"Stopped and saved at step {step}. The same command continues the run.")

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.save(trainer)
        self._tried_step = None
        signals.stop_if_received(trainer)  # one that came in the last validation must stop the job's next stage

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        """Several ranks cannot save now: the others may be waiting anywhere."""
        model = language_model(pl_module)
        with suppress(Exception):  # the first error is the one to report
            if trainer.world_size == 1 and not model.is_updating and not model.steps.last_was_skipped:
                self.save(trainer)
            model.write_step()
        self._tried_step = None

    def save(self, trainer: Trainer) -> None:
        """Save the current step of a running fit, unless that is done. Every rank must call this."""
        folder, step = self.dirpath, trainer.global_step
        if folder is None or self._tried_step in (None, step):
            return
        self._tried_step, path = step, folder / checkpoints.step_name(step)
        usual, atomic = trainer.strategy.checkpoint_io, _AtomicIO()
        try:
            trainer.strategy.checkpoint_io = atomic
            trainer.save_checkpoint(path, weights_only=False)
        finally:
            trainer.strategy.checkpoint_io = usual
        failure = atomic.failure
        if trainer.is_global_zero and not failure:
            try:
                _name_also(path, checkpoints.LAST)
                older = [old for number, old in checkpoints.numbered(folder).items() if number <= step]
                for old in older[: -self.keep]:
                    old.unlink()
            except OSError as error:
                failure = error.strerror
        if failure := trainer.strategy.broadcast(failure):
            last = checkpoints.latest(folder)
            raise ElfError(f"Cannot save {path}: {failure}." + (f" {last} is still whole." if last else ""))
        self._saved_at = time.monotonic()


def keep_if_best(folder: Path, report: Report) -> None:
    """Make the report's step `best.ckpt`, if the model's own sampler did best there and did not collapse.

    Scores that were taken in another way than `best.ckpt`'s compete for `best-2.ckpt`, and so on.
    """
    point, protocol, path = report.points[0], report.protocol, folder / checkpoints.step_name(report.step)
    if point.collapsed or protocol.quality not in point.figures or not path.exists():
        return
    records = (folder / ("best.json" if number == 1 else f"best-{number}.json") for number in count(1))
    record = next(file for file in records if not file.exists() or _ranks_with(file, report))
    if record.exists() and read_result(record, protocol.loss) < protocol.loss(point.figures):
        return
    if record.stem != "best":
        rank_zero_info(
            f"best.ckpt was scored in another way, and stays. The best by these scores is {record.stem}.ckpt."
        )
    _name_also(path, f"{record.stem}.ckpt")
    score = {"step": report.step, protocol.quality: point.figures[protocol.quality]}
    measure = {"protocol": asdict(protocol), "sampler": point.sampler, "fingerprint": asdict(report.fingerprint)}
    write_result(record, score | measure)


def _ranks_with(record: Path, report: Report) -> bool:
    with suppress(ElfError):  # a damaged record must neither stop the run nor cost its checkpoint
        return read_fingerprint(record).ranks_with(report.fingerprint)
    return False


def _name_also(path: Path, name: str) -> None:
    link = path.with_name(f".{name}.link")
    link.unlink(missing_ok=True)
    try:
        os.link(path, link)
        link.replace(path.with_name(name))
        link.unlink(missing_ok=True)  # a rename between two names of one file leaves both
    except OSError:  # mounted buckets have no links
        with path.open("rb") as original, replacing(path.with_name(name)) as copy:
            shutil.copyfileobj(original, copy)
