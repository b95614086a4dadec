"""Starting a round of distillation with the optimizer's moments and the EMA of the round before."""

from pathlib import Path

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from elf_lightning.training.module import language_model


class CarryOver(Callback):
    """Takes them from `checkpoint`, unless the run continues from one of its own."""

    def __init__(self, checkpoint: Path) -> None:
        self.checkpoint = checkpoint

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.global_step == 0:
            model, saved = language_model(pl_module), torch.load(self.checkpoint, "cpu", weights_only=True)
            trainer.strategy.load_optimizer_state_dict(saved)
            if model.average:
                model.average.start(model.network, saved["ema"])
