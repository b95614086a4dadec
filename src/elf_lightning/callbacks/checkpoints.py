"""Writing checkpoints that are whole or absent."""

import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins import CheckpointIO
from lightning.pytorch.utilities import rank_zero_info

from elf_lightning.atomic import replacing
from elf_lightning.callbacks.stopping import SignalFlag, Stopped, highest
from elf_lightning.errors import ElfError, require_at_least, require_positive
from elf_lightning.weights import checkpoints
from elf_lightning.weights.model import Description


class AtomicIO(CheckpointIO):
    """Notes a failure instead of raising it, since the other ranks are waiting and must hear of it."""

    failure: str | None = None

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        self.failure = None
        if not all(t.isfinite().all() for t in (*checkpoint["state_dict"].values(), *checkpoint["ema"].values())):
            self.failure = "the weights are not finite"
            return
        try:
            with replacing(Path(path)) as file:
                torch.save(checkpoint, file)
        except (OSError, RuntimeError) as error:  # torch wraps the file's error in one of its own
            cause = error if isinstance(error, OSError) else error.__context__ or error
            self.failure = getattr(cause, "strerror", None) or str(cause)

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return torch.load(path, map_location="cpu", weights_only=True)

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


class Checkpoints(Callback):
    """Saves by steps, by the clock, before each evaluation, at the end, and when a signal asks the run to stop.

    Args:
        every_n_steps: Steps between checkpoints.
        every_n_minutes: The longest time without one.
        keep: How many to keep. `last.ckpt` is the newest of them under a second name.
    """

    signals: SignalFlag
    describe: Callable[[], Description]
    is_evaluated: Callable[[Trainer], bool]

    def __init__(self, every_n_steps: int = 2000, every_n_minutes: float = 30.0, keep: int = 3) -> None:
        require_at_least(1, every_n_steps=every_n_steps, keep=keep)
        require_positive(every_n_minutes=every_n_minutes)
        self.every_n_steps, self.every_n_minutes, self.keep = every_n_steps, every_n_minutes, keep

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._saved_at = time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        overdue = time.monotonic() - self._saved_at > 60 * self.every_n_minutes
        received, by_clock = highest(trainer, self.signals.received, overdue)
        step = trainer.global_step
        # A run that is diverging must not push out the checkpoints from before it did.
        routine = (by_clock or step % self.every_n_steps == 0) and not module.step_was_skipped
        if received or routine or step == trainer.max_steps or self.is_evaluated(trainer):
            self._save(trainer)
        if received:
            rank_zero_info(f"\nStopped and saved at step {step}. The same command continues the run.")
            raise Stopped(received)

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["elf"] = self.describe().to_json()
        checkpoint["tokenizer"] = checkpoints.pack_tokenizer(module.data.tokenizer)

    def _save(self, trainer: Trainer) -> None:
        folder = Path(trainer.default_root_dir, "checkpoints")
        path = folder / checkpoints.step_name(trainer.global_step)
        trainer.save_checkpoint(path, weights_only=False)
        failure = getattr(trainer.strategy.checkpoint_io, "failure", None)
        if trainer.is_global_zero and not failure:
            try:
                self._make_last(path)
                older = [old for step, old in checkpoints.numbered(folder).items() if step <= trainer.global_step]
                for old in older[: -self.keep]:
                    old.unlink()
            except OSError as error:
                failure = error.strerror
        if failure := trainer.strategy.broadcast(failure):
            last = checkpoints.latest(folder)
            raise ElfError(f"Cannot save {path}: {failure}." + (f" {last} is still whole." if last else ""))
        self._saved_at = time.monotonic()

    @staticmethod
    def _make_last(path: Path) -> None:
        link = path.with_name(".last.link")
        link.unlink(missing_ok=True)
        try:
            os.link(path, link)
            link.replace(path.with_name(checkpoints.LAST))
        except OSError:  # mounted buckets have no links
            with path.open("rb") as original, replacing(path.with_name(checkpoints.LAST)) as copy:
                shutil.copyfileobj(original, copy)
