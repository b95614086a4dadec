"""Keys and values that are kept between the passes of a decoder."""

import torch
from torch import Tensor

from elf_lightning.layers.blocks import Block, Memory, Stack
from elf_lightning.layers.positions import Positions


class KVCache:
    """The keys and values of each block of a stack, stored at their position in the row.

    Each row writes at its own positions, so rows of different lengths need no padding. What lies beyond a row's last
    position is hidden by the masks, and overwritten later.
    """

    def __init__(self, stack: Stack, length: int, device: torch.device) -> None:
        self.stack, self.length = stack, length
        self.rotation = stack.positions(length, device).rotation
        self._stored: dict[Block, Tensor] = {}  # each (2, B, heads, length, head width)

    def run(self, h: Tensor, places: Tensor, mask: Tensor) -> Tensor:
        """The stack's output for `h` at the (B, n) `places`, whose keys and values it stores.

        `mask` is (B, n, m): which of the first m positions each of the n may read.
        """
        return self.stack(h, self._move_to(places, mask.shape[2]), mask, self)

    def remember(self, states: Tensor, places: Tensor) -> None:
        """Store each block's keys and values for the same input."""
        memory = Memory(states, self._move_to(places, 0))
        with self.stack.autocast(states.device):
            for block in self.stack:
                assert isinstance(block, Block)
                self.extend(block, *block.read(memory))

    def select(self, rows: Tensor) -> None:
        """Go on with these rows, which may repeat."""
        for block, stored in self._stored.items():
            self._stored[block] = stored.index_select(1, rows)

    def extend(self, block: Block, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        rows, _, heads, head_width = k.shape
        if block not in self._stored:
            self._stored[block] = k.new_zeros(2, rows, heads, self.length, head_width)
        stored = self._stored[block].transpose(2, 3)
        stored[:, torch.arange(rows, device=k.device)[:, None], self._places] = torch.stack([k, v])
        return stored[0, :, : self._reach], stored[1, :, : self._reach]

    def _move_to(self, places: Tensor, reach: int) -> Positions:
        self._places, self._reach = places, reach
        return Positions(self.rotation[places])
