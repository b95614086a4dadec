"""A progress bar that counts the steps of the whole run, and that reads well in a job's log file."""

import math
import sys
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

from elf_lightning.training.module import language_model

#: A held-out loss that has risen by this factor is more than noise.
_OVERFITTED = 1.05


class StepProgressBar(ProgressBar):
    """Piped to a file, it writes a line every 30 seconds, and one for each validation."""

    def __init__(self) -> None:
        super().__init__()
        self._enabled = True
        self._bar: tqdm | None = None
        self._least_loss, self._has_warned = (math.inf, 0), False

    def disable(self) -> None:
        self._enabled = False

    def enable(self) -> None:
        self._enabled = True

    def print(self, *words: Any, **options: Any) -> None:
        if self._enabled:
            tqdm.write(" ".join(map(str, words)))
            sys.stdout.flush()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._enabled:
            interval, total = 0.2 if sys.stderr.isatty() else 30, trainer.estimated_stepping_batches
            options: dict[str, Any] = {"mininterval": interval, "maxinterval": interval + 10}
            self._bar = tqdm(None, "Training", total, initial=trainer.global_step, unit=" steps", **options)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if self._bar is not None:
            figures = [f"{name}={value:.3f}" for name, value in trainer.progress_bar_metrics.items()]
            # The first steps may be far slower than the rest, so the bar's estimate needs its explanation.
            note = language_model(pl_module).family.progress_note()
            self._bar.set_postfix_str(", ".join(filter(None, [*figures, note])), refresh=False)
            self._bar.update()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        losses = language_model(pl_module).held_out_losses
        if self._bar is None or not losses:
            return
        if not sys.stdout.isatty():
            self.print(f"Step {trainer.global_step:,}: validation loss {losses['loss']:.4f}")
        least, step = self._least_loss = min(self._least_loss, (losses["loss"], trainer.global_step))
        if losses["loss"] > _OVERFITTED * least > 0 and not self._has_warned:
            self._has_warned = True
            self.print(
                f"The validation loss has risen from {least:.3f} at step {step:,} to {losses['loss']:.3f}. "
                "The model may be learning its training data by heart: add data, or train for fewer epochs."
            )

    def on_train_end(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
