"""E2D2's two stacks: a deep encoder that reads clean tokens, and a shallow decoder that fills a block."""

from dataclasses import dataclass

import torch
from torch import Tensor

from elf_lightning.families.common.transformer import MaskedTransformer, Shape
from elf_lightning.layers.attention import Memory
from elf_lightning.layers.blocks import Block, Stack, rms_norm
from elf_lightning.runtime.errors import require
from elf_lightning.tokenizer import SpecialIds


@dataclass(frozen=True)
class E2D2Shape(Shape):
    """The network's shape. `depth` counts the blocks of both stacks.

    Args:
        decoder_depth: How many of the blocks are the decoder's.
    """

    decoder_depth: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            1 <= self.decoder_depth < self.depth,
            f"decoder_depth ({self.decoder_depth}) must be at least 1 and below depth ({self.depth}), "
            "which counts the encoder's blocks too.",
        )


class EncoderDecoder(MaskedTransformer):
    """`blocks` and `norm` are the decoder's, whose one softmax covers the encoder's output and its own positions."""

    def __init__(self, shape: E2D2Shape, token_ids: Tensor, special: SpecialIds) -> None:
        # The decoder mixes no neighbours: those in other blocks are noisy in training, and finished in sampling.
        decoder = Shape(shape.decoder_depth, shape.width, shape.heads, restart_positions=shape.restart_positions)
        super().__init__(decoder, token_ids, special)
        self.encoder = Stack(Block(shape.width, shape.heads) for _ in range(shape.depth - shape.decoder_depth))
        self.encoder.with_locality(shape, causal=True)
        self.encoder_norm = rms_norm(shape.width)

    def forward(  # type: ignore[override]
        self, x: Tensor, z: Tensor, encoder_mask: Tensor, decoder_mask: Tensor, is_source: Tensor | None = None
    ) -> Tensor:
        """The features for all blocks at once, from the clean classes `x` and the masked `z`."""
        positions = self.blocks.positions(x.shape[1], x.device, is_source)
        memory = Memory(self.encoder_norm(self.encoder(self.embed(x), positions, encoder_mask)), positions)
        return self.norm(self.blocks(self.embed_noisy(z), positions, decoder_mask, memory=memory))


def attention_masks(block: Tensor, is_source: Tensor) -> tuple[Tensor, Tensor]:
    """From each position's block: the encoder's (B, L, L), and the decoder's (B, L, 2L), memory first."""
    of_query, of_key = block[:, :, None], block[:, None]
    return (of_key <= of_query) | is_source[:, None], torch.cat([of_key < of_query, of_key == of_query], 2)
