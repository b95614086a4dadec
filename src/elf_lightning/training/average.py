"""The exponential moving average of a network's weights."""

import torch
from torch import Tensor, nn

from elf_lightning.training.shards import local, split_like, whole


class WeightAverage:
    """Sharded like the weights. It holds nothing until `start`."""

    def __init__(self, decay: float, warmup: bool) -> None:
        self.decay, self.warmup = decay, warmup
        self.tensors: dict[str, Tensor] = {}

    def start(self, network: nn.Module, stored: dict[str, Tensor]) -> None:
        """From the `stored` average, or else from the weights themselves."""
        self.tensors = {
            name: (split_like(stored[name], weight) if stored else weight).detach().clone()
            for name, weight in network.named_parameters()
        }

    @torch.no_grad()
    def update(self, network: nn.Module, step: int) -> None:
        decay = min(self.decay, (1 + step) / (10 + step)) if self.warmup else self.decay
        weights = [local(weight) for weight in network.parameters()]
        torch._foreach_lerp_([local(average) for average in self.tensors.values()], weights, 1 - decay)

    def on_host(self, needed_here: bool) -> dict[str, Tensor]:
        """The whole tensors. Every rank must call this."""
        wholes = ((name, whole(average)) for name, average in self.tensors.items())
        return {name: tensor.cpu() for name, tensor in wholes if needed_here}


class AnchoredAverage(WeightAverage):
    """Stands in for the EMA: this `share` of the fixed `anchor`, and the rest of the current weights."""

    def __init__(self, anchor: dict[str, Tensor], share: float) -> None:
        super().__init__(0.0, False)
        self.anchor, self.share = anchor, share
        self._shards: list[Tensor] = []

    def start(self, network: nn.Module, stored: dict[str, Tensor]) -> None:
        super().start(network, stored)
        self._shards = [local(split_like(self.anchor[name], weight)) for name, weight in network.named_parameters()]

    @torch.no_grad()
    def update(self, network: nn.Module, step: int) -> None:
        averages = [local(average) for average in self.tensors.values()]
        torch._foreach_copy_(averages, [local(weight) for weight in network.parameters()])
        torch._foreach_lerp_(averages, self._shards, self.share)
