"""E2D2's corruption and loss. Each block of a row has its own time."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from elf_lightning.core.batch import Batch, to_device
from elf_lightning.core.randomness import Rngs
from elf_lightning.families.common.categorical import uniform_rows
from elf_lightning.families.common.rows import cross_entropy, training_time
from elf_lightning.families.e2d2.network import EncoderDecoder


def block_numbers(is_source: Tensor, size: int, from_target: bool) -> Tensor:
    """(B, L) each position's block. Counted from the target's start, the source has negative numbers."""
    origin = is_source.sum(1, keepdim=True) * from_target
    return (torch.arange(is_source.shape[1]) - origin) // size


def _ranks(block: Tensor, uniform: Tensor) -> Tensor:
    """Each position's place in a random order of its block."""
    return (block + uniform).argsort(1).argsort(1) - torch.searchsorted(block, block)


def counted_masks(block: Tensor, rngs: Rngs) -> tuple[Tensor, Tensor]:
    """Mask k of a block's n positions, for k drawn evenly from 1 to n. Returns the masks and their weight n / k.

    That gives the same bound as a time with the weight 1 / t, and far less noise.
    """
    count, order = uniform_rows(rngs, 2, block.shape[1]).unbind(1)
    block = block - block[:, :1]
    size = torch.searchsorted(block, block, right=True) - torch.searchsorted(block, block)
    count = 1 + (count.gather(1, block) * size).long()
    return _ranks(block, order) < count, size / count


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
    def draw(cls, block: Tensor, size: int, rngs: Rngs) -> Self:
        time, count, uniform, order = uniform_rows(rngs, 4, block.shape[1]).unbind(1)
        block = block - block[:, :1]
        forced = _ranks(block, order) <= (count.gather(1, block) * size).long()
        return cls(training_time(time.gather(1, block)), uniform, forced)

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
    x = network.classes_of(batch)
    features = network(x, x.masked_fill(to_device(masked, x.device), network.classes), *masks, batch.is_source)
    return cross_entropy(network, features, batch.tokens, (masked & batch.in_loss) * scale)
