"""The operations of the shared transformer. A product of two numbers and its sum count as two."""

import numpy as np
from torch import nn

from elf_lightning.core.batch import Batch
from elf_lightning.data.rows import Rows
from elf_lightning.families.common.transformer import TimedTransformer, Transformer

#: A backward pass costs twice its forward pass.
WITH_BACKWARD = 3


def stack_flops(blocks: nn.ModuleList, width: int, length: int) -> float:
    """One row's forward pass. Attention is counted in full, whatever a mask hides."""
    weights = sum(weight.numel() for weight in blocks.parameters() if weight.dim() == 2)
    return 2 * weights * length + 4 * len(blocks) * width * length**2


def timed_flops(network: TimedTransformer, rows: Rows) -> float:
    """As `stack_flops`, with the control tokens."""
    return stack_flops(network.blocks, network.width, rows.layout.length + network.time_tokens.shape[1])


def head_flops(network: Transformer, positions: float) -> float:
    return 2 * network.classes * network.width * positions


def typical_batch(rows: Rows) -> Batch:
    return rows.batch(np.linspace(0, len(rows) - 1, min(len(rows), 256)).astype(np.int64))


def free_positions(rows: Rows) -> float:
    """Of an average row, outside its source."""
    return (~typical_batch(rows).is_source).sum(1).float().mean().item()
