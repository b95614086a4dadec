"""An encoder, and the decoder that pretrains it."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from elf_lightning.families.common.transformer import Shape, Transformer
from elf_lightning.layers.attention import Attention
from elf_lightning.layers.blocks import Block, Stack, check_stack, rms_norm
from elf_lightning.layers.positions import Positions
from elf_lightning.tokenizer import SpecialIds

#: As many as T5 has. A row with more spans uses them again.
_SENTINELS = 100


@dataclass(frozen=True)
class EncoderShape:
    """The shape of the encoder, and of the decoder that pretrains it. The defaults are T5-small's.

    Args:
        depth: Number of blocks.
        width: Hidden width.
        heads: Attention heads.
    """

    depth: int = 6
    width: int = 512
    heads: int = 8

    def __post_init__(self) -> None:
        check_stack(self.depth, self.width, self.heads)


class DecoderBlock(Block):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads)
        self.cross_norm = rms_norm(width)
        self.cross_attention = Attention(width, heads)

    def after_attention(self, h: Tensor, *condition: Tensor) -> Tensor:
        """`condition` is the encoder's output and its (B, 1, L) mask."""
        (encoded, is_input), attention = condition, self.cross_attention
        # An answer's position says nothing of where its span was.
        unturned = Positions.at(torch.zeros(1, device=h.device), attention.head_width)
        q = attention.project(self.cross_norm(h), unturned)[0]
        return h + attention.out(attention.attend(q, *attention.keys_and_values(encoded, unturned), is_input))


class EncoderNetwork(Transformer):
    def __init__(self, shape: EncoderShape, token_ids: Tensor, special: SpecialIds) -> None:
        super().__init__(Shape(shape.depth, shape.width, shape.heads), token_ids, special)

    def encode(self, embedded: Tensor, visible: Tensor) -> Tensor:
        """`visible` is (B, L, L), or (B, 1, L) where all queries agree."""
        return self.norm(self.blocks(embedded, mask=visible))


class EncoderDecoder(EncoderNetwork):
    def __init__(self, shape: EncoderShape, token_ids: Tensor, special: SpecialIds) -> None:
        super().__init__(shape, token_ids, special)
        # With three dimensions, as all learned tokens have, Muon leaves them to Adam.
        self.sentinels = nn.Parameter(0.02 * torch.randn(1, _SENTINELS, shape.width))
        self.decoder = Stack(DecoderBlock(shape.width, shape.heads) for _ in range(shape.depth))
        self.decoder_norm = rms_norm(shape.width)

    def forward(self, inputs: Tensor, is_input: Tensor, answers: Tensor) -> Tensor:
        """The features that predict each next token of the answers. Negative ids are sentinels."""
        encoded = self.encode(self._embed(inputs), is_input[:, None])
        decoded = self.decoder(self._embed(answers), mask="causal", condition=(encoded, is_input[:, None]))
        return self.decoder_norm(decoded)

    def _embed(self, ids: Tensor) -> Tensor:
        sentinels = nn.functional.embedding((-1 - ids) % _SENTINELS, self.sentinels[0]) * self.width**0.5
        return torch.where(ids[..., None] < 0, sentinels, self.embed(self.unembedding.classes(ids)))
