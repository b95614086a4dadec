"""E2D2's corruption and loss. Each block of a row has its own time."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from elf_lightning.core.batch import Batch, to_device
from elf_lightning.families.drawing import given_classes, uniform_rows
from elf_lightning.families.e2d2.network import EncoderDecoder
from elf_lightning.families.rows import cross_entropy, training_time


def block_numbers(is_source: Tensor, size: int, from_target: bool) -> Tensor:
    """(B, L) each position's block. Counted from the target's start, the source has negative numbers."""
    origin = is_source.sum(1, keepdim=True) * from_target
    return (torch.arange(is_source.shape[1]) - origin) // size


@dataclass(frozen=True)
class BlockDraws:
    """Each is (B, L).

    Attributes:
        t: The time of the position's block.
        uniform: The position is masked if this is below `t`.
        forced: Whether it is masked in the case that its block would otherwise have no mask.
    """

    t: Tensor
    uniform: Tensor
    forced: Tensor

    @classmethod
    def draw(cls, block: Tensor, size: int, rngs: list[np.random.Generator]) -> Self:
        time, count, uniform, order = uniform_rows(rngs, 4, block.shape[1]).unbind(1)
        block = block - block[:, :1]
        first_of_block = torch.searchsorted(block, block)
        rank = (block + order).argsort(1).argsort(1) - first_of_block
        return cls(training_time(time.gather(1, block)), uniform, rank <= (count.gather(1, block) * size).long())

    def masked(self, block: Tensor, is_source: Tensor, force: bool) -> Tensor:
        masked = (self.uniform < self.t) & ~is_source
        if not force:
            return masked
        block = block - block[:, :1]
        taken = torch.zeros_like(block).scatter_add_(1, block, (masked | is_source).long()).gather(1, block)
        return masked | (self.forced & (taken == 0))


def block_loss(
    network: EncoderDecoder, batch: Batch, masked: Tensor, masks: tuple[Tensor, Tensor], scale: Tensor
) -> Tensor:
    """The sum of −log p(x) times `scale`, over the masked positions in the loss."""
    x = given_classes(network, batch)
    features = network(x, x.masked_fill(to_device(masked, x.device), network.classes), *masks)
    return cross_entropy(network, features, batch.tokens, (masked & batch.in_loss) * scale)
