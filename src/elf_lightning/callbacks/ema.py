"""The exponential moving average of the weights."""

from lightning.pytorch import Callback, LightningModule, Trainer

from elf_lightning.runtime.errors import require_within
from elf_lightning.training.module import language_model


class EMA(Callback):
    """Has the model average its weights, and use the average for validation, testing, sampling and export.

    Args:
        decay: The share of the average that a step keeps.
        warmup: Hold the decay below (1 + step) / (10 + step). Without that, a short run evaluates its initial weights.
    """

    def __init__(self, decay: float = 0.9999, warmup: bool = True) -> None:
        require_within(0, 1, decay=decay)
        self.decay, self.warmup = decay, warmup

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        # The model updates the average inside its step, so no other callback can save one that is a step behind.
        if stage == "fit":
            language_model(pl_module).keep_average(self.decay, self.warmup)
