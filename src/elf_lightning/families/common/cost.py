"""The operations of the shared transformer. A product of two numbers and its sum count as two."""

from torch import nn

from elf_lightning.families.common.transformer import Transformer

#: A backward pass costs twice its forward pass.
WITH_BACKWARD = 3


def stack_flops(blocks: nn.ModuleList, width: int, length: int) -> float:
    """One row's forward pass. Attention is counted in full, whatever a mask hides."""
    weights = sum(weight.numel() for weight in blocks.parameters() if weight.dim() == 2)
    return 2 * weights * length + 4 * len(blocks) * width * length**2


def head_flops(network: Transformer, positions: float) -> float:
    return 2 * network.classes * network.width * positions
