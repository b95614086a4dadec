"""The network that the families over tokens share: ELF's blocks, between a table of tokens and a head."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from elf_lightning.core.batch import Batch, to_device
from elf_lightning.core.network import TokenNetwork
from elf_lightning.layers.blocks import Block, Stack, check_stack, rms_norm
from elf_lightning.layers.locality import Locality
from elf_lightning.layers.scalars import ScalarEmbedding, learned_tokens
from elf_lightning.layers.unembedding import Unembedding
from elf_lightning.runtime.errors import require_at_least
from elf_lightning.tokenizer import SpecialIds


@dataclass(frozen=True)
class Shape(Locality):
    """The network's shape. The defaults are ELF-B's.

    Args:
        depth: Number of blocks.
        width: Hidden width.
        heads: Attention heads.
    """

    depth: int = 12
    width: int = 768
    heads: int = 12

    def __post_init__(self) -> None:
        super().__post_init__()
        check_stack(self.depth, self.width, self.heads)


@dataclass(frozen=True)
class TimedShape(Shape):
    """The shape of a network that is told the time.

    Args:
        control_tokens: Tokens before the text that carry the time.
    """

    control_tokens: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, control_tokens=self.control_tokens)


class Transformer(TokenNetwork):
    """Works on classes, which are the places of tokens among `token_ids`. Subclasses return the head's features.

    The head's matrix is also the table of input tokens, which keeps the number of weights near ELF's.
    """

    token_tables: ClassVar[tuple[str, ...]] = ("unembedding.weight",)
    takes_shorter_rows = True
    #: Whether a position must not read later ones.
    causal: ClassVar[bool] = False

    def __init__(
        self, shape: Shape, token_ids: Tensor, special: SpecialIds, new_block: Callable[[int, int], Block] = Block
    ) -> None:
        super().__init__()
        self.width, self.special = shape.width, special
        self.blocks = Stack(new_block(shape.width, shape.heads) for _ in range(shape.depth))
        self.blocks.with_locality(shape, self.causal)
        self.norm = rms_norm(shape.width)
        self.unembedding = Unembedding(shape.width, token_ids, special.unk)
        nn.init.normal_(self.unembedding.weight, std=0.02)

    @property
    def classes(self) -> int:
        """V. It is also the class of MASK, which a network may read and never writes."""
        return self.unembedding.out_features

    def class_of(self, token: int) -> Tensor:
        return self.unembedding.classes(torch.full((1,), token, device=self.device))[0]

    def embed(self, classes: Tensor) -> Tensor:
        return F.embedding(classes, self.unembedding.weight) * self.width**0.5

    def classes_of(self, batch: Batch) -> Tensor:
        return self.unembedding.classes(to_device(batch.tokens, self.device))

    def starting_rows(self, given: Batch, fill: Tensor) -> Tensor:
        """The classes of the source or the prompt, and `fill` where a sampler is to write."""
        return torch.where(to_device(given.is_source, self.device), self.classes_of(given), fill)

    def finished_rows(self, given: Batch, classes: Tensor) -> Tensor:
        """Token ids. A given token comes back as it was, also if the network had to read it as <unk>."""
        is_source, tokens = (to_device(y, self.device) for y in (given.is_source, given.tokens))
        return torch.where(is_source, tokens, self.token_ids[classes])


class MaskedTransformer(Transformer):
    """Also reads MASK."""

    def __init__(self, shape: Shape, token_ids: Tensor, special: SpecialIds) -> None:
        super().__init__(shape, token_ids, special)
        self.mask = learned_tokens(1, shape.width)
        self.start_mark = learned_tokens(1, shape.width)

    def embed(self, classes: Tensor) -> Tensor:
        tokens = super().embed(classes.clamp(max=self.classes - 1))
        return torch.where(classes[..., None] == self.classes, self.mask * self.width**0.5, tokens)

    def embed_noisy(self, z: Tensor, positions: Tensor | None = None) -> Tensor:
        """Marks the row's first position. RoPE only knows distances, so masks alone would all predict the same."""
        positions = torch.arange(z.shape[1], device=z.device) if positions is None else positions
        return self.embed(z) + (positions == 0)[..., None] * (self.start_mark * self.width**0.5)

    def forward(self, z: Tensor, is_source: Tensor | None = None) -> Tensor:
        return self.norm(self.blocks(self.embed_noisy(z), self.blocks.positions(z.shape[1], z.device, is_source)))


class TimedTransformer(Transformer):
    """Reads a time for each row, through control tokens as ELF does."""

    def __init__(self, shape: TimedShape, token_ids: Tensor, special: SpecialIds) -> None:
        super().__init__(shape, token_ids, special)
        self.time = ScalarEmbedding(shape.width)
        self.time_tokens = learned_tokens(shape.control_tokens, shape.width)

    def after_time(self, h: Tensor, embedded_time: Tensor, is_source: Tensor | None) -> Tensor:
        return self.norm(self.blocks.after(self.time_tokens + embedded_time, h, is_source))
