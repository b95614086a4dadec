"""What a run shows of itself while it trains: losses, throughput and a progress bar."""

import sys
import time
from collections.abc import Callable
from typing import Any

from lightning.pytorch import Callback, Trainer
from tqdm import tqdm

from elf_lightning.training.cost import peak_flops, peak_memory


def log(trainer: Trainer, figures: dict[str, float], prefix: str, step: int) -> None:
    for logger in trainer.loggers:
        logger.log_metrics({f"{prefix}/{name}": value for name, value in figures.items()}, step)


class Monitor(Callback):
    """Logs every `trainer.log_every_n_steps` steps. Time spent on evaluation and checkpoints counts for no step."""

    def __init__(self, flops_per_row: Callable[[], float], progress_bar: bool) -> None:
        self.flops_per_row, self.progress_bar = flops_per_row, progress_bar
        self._bar: tqdm | None = None

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._peak = peak_flops(module.device, module.bf16) * trainer.world_size
        self._flops = self.flops_per_row()
        self._steps, self._working, self._waiting = 0, 0.0, 0.0
        if self.progress_bar and trainer.is_global_zero:
            interval = 0.2 if sys.stderr.isatty() else 30  # a job's log file needs no animation
            self._bar = tqdm(
                None,
                "Training",
                trainer.max_steps,
                initial=trainer.global_step,
                unit=" steps",
                mininterval=interval,
                maxinterval=interval + 10,
            )

    def on_train_batch_start(self, trainer: Trainer, module: Any, *_: Any) -> None:
        self._started_at = time.perf_counter()
        self._waiting += module.data.stream.take_waited()

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        figures = module.step_figures()  # the step's one wait for the device, after all of its work is queued
        self._working += time.perf_counter() - self._started_at
        self._steps += 1
        step = trainer.global_step
        if self._bar:
            # The first steps fill the cache and are far slower, so the bar's estimate needs its explanation.
            filling = f", {module.cache.filled:.0%} embedded, then faster" if module.cache.filled < 0.95 else ""
            self._bar.set_postfix_str(f"loss={figures['loss']:.3f}{filling}", refresh=False)
            self._bar.update()
        if step % getattr(trainer, "log_every_n_steps") == 0 or step == trainer.max_steps:  # noqa: B009 (untyped)
            rows_per_second = self._steps * module.data.batch_size / (self._working + self._waiting)
            speed = {
                "positions_per_second": rows_per_second * module.data.layout.length,
                "mfu": rows_per_second * self._flops / self._peak,
                "peak_memory_gb": peak_memory(module.device),
                "data_wait_seconds": self._waiting / self._steps,
            }
            log(trainer, figures | {"epoch": step / module.data.steps_per_epoch}, "train", step)
            log(trainer, speed, "speed", step)
            self._steps, self._working, self._waiting = 0, 0.0, 0.0

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.state.fn == "fit":
            log(trainer, module.held_out_losses, "validation", trainer.global_step)

    def on_train_end(self, trainer: Trainer, *_: Any) -> None:
        if self._bar:
            self._bar.close()

    def on_exception(self, trainer: Trainer, *_: Any) -> None:
        self.on_train_end(trainer)
