"""How the blocks learn of the time, the guidance scale and the mode."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from elf_lightning.layers.blocks import Block, Modulation, Stack
from elf_lightning.layers.linear import zero_linear
from elf_lightning.layers.scalars import ScalarEmbedding, learned_tokens
from elf_lightning.networks.sizes import Sizes


class Conditioning(nn.Module):
    """Runs the blocks over `h` (B, L, H), given each row's `t`, `guidance` and `decode` flag."""

    block: type[Block] = Block

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.time = ScalarEmbedding(sizes.width)
        self.guidance = ScalarEmbedding(sizes.width)

    def modulate(self, normed: Tensor, t: Tensor, guidance: Tensor) -> Tensor:
        """The denoise head's input, from the normed output of the last block."""
        return normed


class ControlTokens(Conditioning):
    """The paper's: tokens for the time, the guidance and the mode go before the text."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.time_tokens = learned_tokens(sizes.control_tokens, sizes.width)
        self.guidance_tokens = learned_tokens(sizes.control_tokens, sizes.width)
        self.mode_tokens = learned_tokens(sizes.control_tokens, sizes.width)

    def forward(self, blocks: Stack, h: Tensor, t: Tensor, guidance: Tensor, decode: Tensor) -> Tensor:
        control = [
            self.time_tokens + self.time(t),
            self.guidance_tokens + self.guidance(guidance),
            self.mode_tokens * decode[:, None, None],
        ]
        return blocks.after(torch.cat(control, 1), h)


class ModulatedBlock(Block):
    """A block whose norms are shifted and scaled, and whose branches are gated. It starts as the identity."""

    def __init__(self, width: int, heads: int, condition_width: int | None = None, **parts: Any) -> None:
        super().__init__(width, heads, **parts)
        self.modulation = zero_linear(condition_width or width, 6 * width)

    def modulations(self, *condition: Tensor) -> tuple[Modulation, Modulation]:
        parts = self.modulation(*condition).float().chunk(6, -1)
        return parts[:3], parts[3:]


class AdaLNZero(Conditioning):
    """The sum of the time, guidance and mode embeddings modulates every block and the denoise head."""

    block = ModulatedBlock

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.mode = learned_tokens(1, sizes.width)
        self.head_modulation = zero_linear(sizes.width, 2 * sizes.width)

    def forward(self, blocks: Stack, h: Tensor, t: Tensor, guidance: Tensor, decode: Tensor) -> Tensor:
        embedded = self.time(t) + self.guidance(guidance) + self.mode * decode[:, None, None]
        return blocks(h, condition=(F.silu(embedded),))

    def modulate(self, normed: Tensor, t: Tensor, guidance: Tensor) -> Tensor:
        shift, scale = self.head_modulation(F.silu(self.time(t) + self.guidance(guidance))).chunk(2, -1)
        return normed * (1 + scale) + shift
