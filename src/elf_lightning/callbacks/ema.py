"""The exponential moving average of the weights."""

from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor

from elf_lightning.errors import require_within
from elf_lightning.networks import Network
from elf_lightning.training.shards import local, split_like, whole


class EMA(Callback):
    """Averages the weights, and has validation, testing and sampling use the average.

    Args:
        decay: The share of the average that a step keeps.
        warmup: Hold the decay below (1 + step) / (10 + step). Without that, a short run evaluates its initial weights.
    """

    def __init__(self, decay: float = 0.9999, warmup: bool = True) -> None:
        require_within(0, 1, decay=decay)
        self.decay, self.warmup = decay, warmup
        self.average: dict[str, Tensor] = {}  # sharded like the weights

    def on_load_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        self.average = checkpoint["ema"]

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        self.average = {
            name: (split_like(self.average[name], weight) if self.average else weight).detach().clone()
            for name, weight in module.network.named_parameters()
        }

    @torch.no_grad()
    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        step = trainer.global_step
        decay = min(self.decay, (1 + step) / (10 + step)) if self.warmup else self.decay
        weights = [local(weight) for weight in module.network.parameters()]
        torch._foreach_lerp_([local(average) for average in self.average.values()], weights, 1 - decay)

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        wholes = ((name, whole(average)) for name, average in self.average.items())
        checkpoint["ema"] = {name: tensor.cpu() for name, tensor in wholes if trainer.is_global_zero}

    def install(self, module: Any) -> None:
        """Have the module evaluate with a whole network of its own on each rank. Every rank must call this.

        The trained weights are never swapped out, and evaluating needs no communication under FSDP.
        """
        if not self.average:
            return
        trained = module.network
        network = Network.without_weights(
            trained.architecture, trained.embedding_width, trained.unembedding.out_features
        )
        tensors = {name: whole(average).to(trained.device) for name, average in self.average.items()}
        network.load_state_dict(tensors | dict(trained.named_buffers()), assign=True)
        module.evaluate_with(network.eval())

    def on_validation_start(self, trainer: Trainer, module: Any) -> None:
        self.install(module)

    def on_test_start(self, trainer: Trainer, module: Any) -> None:
        self.install(module)

    def on_train_batch_start(self, trainer: Trainer, module: Any, *_: Any) -> None:
        module.evaluate_with(None)  # gives the gathered copy's memory back to training
