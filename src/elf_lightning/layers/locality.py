"""Two aids that tell a network what lies near, which a short run has no time to learn."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from elf_lightning.layers.attention import BlockCache
from elf_lightning.layers.positions import Positions
from elf_lightning.runtime.errors import require_within


@dataclass(frozen=True, kw_only=True)
class Locality:
    """Their settings, as part of a network's shape.

    Args:
        neighbours: Before each block, mix in the states of this many positions on each side.
        restart_positions: Count a target's positions from 0, and space its source's by the ratio of their lengths in
            the training data. So a word and its translation lie close together. Text is not affected.
    """

    neighbours: int = 0
    restart_positions: bool = False

    def __post_init__(self) -> None:
        require_within(0, 64, neighbours=self.neighbours)


class Neighbours(nn.Module):
    """A depthwise convolution of the normed states, over `reach` positions on each side. It starts at zero.

    A `causal` one reads no later position, and only such a one works with a cache.
    """

    def __init__(self, width: int, reach: int, causal: bool) -> None:
        super().__init__()
        self.before, self.after = reach, 0 if causal else reach
        self.taps = nn.Parameter(torch.zeros(1, self.before + 1 + self.after, width))  # 3-D, so that Adam trains them

    def forward(self, h: Tensor, positions: Positions, cache: BlockCache | None) -> Tensor:
        normed = positions.to_rows(F.rms_norm(h, h.shape[-1:], eps=1e-6))
        if cache is not None:
            return positions.from_rows((self.taps * cache.with_neighbours(normed)).sum(2))
        padded, length = F.pad(normed, (0, 0, self.before, self.after)), normed.shape[1]
        shifted = [padded[:, start : start + length] for start in range(self.taps.shape[1])]
        first, *others = (tap * states for tap, states in zip(self.taps.unbind(1), shifted, strict=True))
        return positions.from_rows(sum(others, first))
