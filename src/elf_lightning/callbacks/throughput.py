"""How fast a run trains."""

import time
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from elf_lightning.training.cost import peak_flops, peak_memory
from elf_lightning.training.module import language_model


class Throughput(Callback):
    """Logs `speed/` every `trainer.log_every_n_steps` steps. Evaluation and checkpoints count for no step."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._steps, self._working = 0, 0.0

    def on_train_batch_start(self, *_: Any) -> None:
        self._started_at = time.perf_counter()

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        model = language_model(pl_module)
        if model.is_logging_step and model.device.type == "cuda":
            torch.cuda.synchronize(model.device)
        self._working += time.perf_counter() - self._started_at
        self._steps += 1
        if not model.is_logging_step:
            return
        loader: Any = trainer.train_dataloader
        waiting, loader.waited = loader.waited, 0.0  # the Trainer may make a new loader for each epoch
        rows_per_second = self._steps * model.data.batch_size / (self._working + waiting)
        speed = {
            "positions_per_second": rows_per_second * model.layout.length,
            "mfu": rows_per_second * model.flops_per_row / (peak_flops(model.device, model.bf16) * trainer.world_size),
            "peak_memory_gb": peak_memory(model.device),
            "data_wait_seconds": waiting / self._steps,
        }
        model.log_step("speed", {name: value for name, value in speed.items() if value is not None})
        self._steps, self._working = 0, 0.0
