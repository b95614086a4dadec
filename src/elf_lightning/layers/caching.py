"""Keys and values that are kept between the passes of a decoder."""

import torch
from torch import Tensor, nn

from elf_lightning.layers.attention import Memory
from elf_lightning.layers.blocks import Stack
from elf_lightning.layers.positions import Positions


class KVCache:
    """The keys and values of each block of a stack, stored at their position in the row.

    Each row writes at its own positions, so rows of different lengths need no padding. What lies beyond a row's last
    position is hidden by the masks, and overwritten later.
    """

    def __init__(self, stack: Stack, is_source: Tensor) -> None:
        """`is_source` is (B, L), on the stack's device."""
        self.stack, self.length = stack, is_source.shape[1]
        self.rotation = Positions.at(stack.places(is_source), stack.head_width).rotation
        self._stored: dict[nn.Module, Tensor] = {}  # a block's is (2, B, heads, length, head width)

    def run(self, h: Tensor, places: Tensor, mask: Tensor) -> Tensor:
        """The stack's output for `h` at the (B, n) `places`, whose keys and values it stores.

        `mask` is (B, n, m): which of the first m positions each of the n may read.
        """
        return self.stack(h, self._move_to(places, mask.shape[2]), mask, self)

    def remember(self, states: Tensor, places: Tensor) -> None:
        """Store each block's keys and values for the same input."""
        memory = Memory(states, self._move_to(places, 0))
        for block, (k, v) in zip(self.stack, self.stack.read(memory), strict=True):
            self.extend(block, k, v)

    def select(self, rows: Tensor) -> None:
        """Go on with these rows, which may repeat."""
        self.rotation = self.rotation[rows]
        for layer, stored in self._stored.items():
            self._stored[layer] = stored.index_select(1, rows)

    def extend(self, block: nn.Module, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        rows, _, heads, head_width = k.shape
        if block not in self._stored:
            self._stored[block] = k.new_zeros(2, rows, heads, self.length, head_width)
        stored = self._stored[block].transpose(2, 3)
        stored[:, self._rows, self._places] = torch.stack([k, v])
        return stored[0, :, : self._reach], stored[1, :, : self._reach]

    def preceding(self, layer: nn.Module, x: Tensor, count: int) -> list[Tensor]:
        if layer not in self._stored:
            self._stored[layer] = x.new_zeros(1, len(x), count + self.length, x.shape[-1])
        stored = self._stored[layer][0]
        stored[self._rows, self._places + count] = x
        return [stored[self._rows, self._places + shift] for shift in range(count + 1)]

    def _move_to(self, places: Tensor, reach: int) -> Positions:
        self._rows, self._places = torch.arange(len(places), device=places.device)[:, None], places
        self._reach = reach
        return Positions(self.rotation[self._rows, places])
