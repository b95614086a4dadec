"""Keys and values that are kept between the passes of a decoder."""

import torch
from torch import Tensor

from elf_lightning.layers.blocks import Block, Stack


class KVCache:
    """The keys and values of each block of a stack, stored at their position in the row.

    Each row writes at its own positions, so rows of different lengths need no padding. What lies beyond a row's last
    position is hidden by the masks, and overwritten later.
    """

    def __init__(self, stack: Stack, length: int, device: torch.device) -> None:
        self.stack, self.length = stack, length
        self.rotation = stack.rotation(length, 0, device)
        self._stored: dict[Block, Tensor] = {}  # each (2, B, heads, length, head width)

    def run(self, h: Tensor, positions: Tensor, mask: Tensor) -> Tensor:
        """The stack's output for `h` at the (B, n) `positions`, whose keys and values it stores.

        `mask` is (B, n, m): which of the first m positions each of the n may read.
        """
        rotation = self.rotation[positions]
        with self.stack.autocast(h.device):
            for block in self._blocks():
                q, k, v = block.attention.project(block.attention_norm(h), rotation)
                keys, values = self._store(block, positions, k, v)[:, :, : mask.shape[2]]
                h = block.feed_forward(h + block.attention.attend(q, keys, values, mask))
        return h

    def remember(self, memory: Tensor, positions: Tensor) -> None:
        """Store each block's keys and values for the same input, `memory`."""
        rotation = self.rotation[positions]
        with self.stack.autocast(memory.device):
            for block in self._blocks():
                self._store(block, positions, *block.attention.keys_and_values(block.attention_norm(memory), rotation))

    def select(self, rows: Tensor) -> None:
        """Go on with these rows, which may repeat."""
        for block, stored in self._stored.items():
            self._stored[block] = stored.index_select(1, rows)

    def _blocks(self) -> list[Block]:
        return [block for block in self.stack if isinstance(block, Block)]

    def _store(self, block: Block, positions: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Returns all of the block's keys and values, as (2, B, length, heads, head width)."""
        rows, _, heads, head_width = k.shape
        if block not in self._stored:
            self._stored[block] = k.new_zeros(2, rows, heads, self.length, head_width)
        stored = self._stored[block].transpose(2, 3)
        stored[:, torch.arange(rows, device=k.device)[:, None], positions] = torch.stack([k, v])
        return stored
