"""MDLM's sampler: all of the row at once, or in blocks from left to right."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from elf_lightning.core.batch import to_device
from elf_lightning.core.passes import count_pass
from elf_lightning.core.watching import show_classes
from elf_lightning.families.common.transformer import MaskedTransformer
from elf_lightning.families.common.unmasking import Unmasking, UnmaskingSampler
from elf_lightning.runtime.errors import require_at_least


@dataclass(frozen=True)
class MDLMSampler(UnmaskingSampler):
    """Masked diffusion.

    Args:
        block_size: Fill this many positions at a time, and stop after the block with an EOS. At 0 the row is one block.
    """

    block_size: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, block_size=self.block_size)


def write(network: MaskedTransformer, classes: Tensor, free: Tensor, sampler: MDLMSampler, uniform: Tensor) -> Tensor:
    """Fill the `free` positions of `classes`. Later blocks stay in the network's input, as masks."""
    device, eos, mask = classes.device, network.class_of(network.special.eos), network.classes
    state = classes.masked_fill(to_device(free, device), mask)

    def features(rows: Tensor) -> Tensor:
        count_pass(rows)
        return network(state[to_device(rows, device)], is_source=~free[rows])

    unmasking = Unmasking(state, network.unembedding, features, sampler, partial(show_classes, network, lambda: state))
    block = (free.cumsum(1) - 1) // (sampler.block_size or free.shape[1])
    earlier = torch.zeros(len(state), mask + 1, dtype=torch.bool, device=device)
    for number in range(int(block.max()) + 1):
        current = free & (block == number)
        if number:  # beside a block's passes over whole rows, this wait is short
            current &= ~earlier.index_select(1, eos[None]).cpu()
        if not current.any():
            break
        unmasking.fill(current, uniform, earlier[:, :mask])
        earlier.scatter_(1, state.masked_fill(~to_device(current, device), mask), True)
    return torch.where(state == mask, eos, state)
