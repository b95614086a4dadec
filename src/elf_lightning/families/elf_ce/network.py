"""ELF-CE's network. A source never sees its target, so it is computed once for all passes.

Both are packed: a tensor has one entry for each position in use, in the order of the rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor, nn

from elf_lightning.core.batch import to_device
from elf_lightning.families.common.rows import at
from elf_lightning.families.common.transformer import Shape
from elf_lightning.layers.attention import KeysAndValues, Memory
from elf_lightning.layers.blocks import Block, Stack, rms_norm
from elf_lightning.layers.chunked import chunks
from elf_lightning.layers.linear import Linear
from elf_lightning.layers.positions import Packing, Positions
from elf_lightning.layers.unembedding import Unembedding
from elf_lightning.networks.embedded import EmbeddedNetwork
from elf_lightning.runtime.errors import require_at_least
from elf_lightning.tokenizer import SpecialIds

_TIME_FREQUENCIES = 16
#: A prediction is the mean of this many tokens' rows. The product with the whole table would cost half of a pass.
LIKELIEST = 8


@dataclass(frozen=True)
class ELFCEShape(Shape):
    """The network's shape. `depth` counts the target's blocks.

    Args:
        source_depth: Further blocks, which read the source or the prompt once.
    """

    neighbours: int = field(default=2, kw_only=True)
    restart_positions: bool = field(default=True, kw_only=True)
    source_depth: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, source_depth=self.source_depth)


class Context(NamedTuple):
    """All that the passes over one target have in common.

    Attributes:
        rows: (N,) the row of each of the target's positions.
        visible: (B, 1, keys) which of the source's keys, and then of the target's, are in use.
    """

    source: Memory | list[KeysAndValues]
    positions: Positions
    rows: Tensor
    visible: Tensor


class ELFCENetwork(EmbeddedNetwork):
    #: Each token's mean embedding. A row of zeros has not been measured yet.
    table: Tensor
    token_tables = ("table",)

    def __init__(self, shape: ELFCEShape, embedding_width: int, token_ids: Tensor, special: SpecialIds) -> None:
        super().__init__()
        self.embedding_width, self.special, width = embedding_width, special, shape.width
        self.source_input = Linear(embedding_width, width)
        self.source_blocks = Stack(Block(width, shape.heads) for _ in range(shape.source_depth)).with_locality(shape)
        self.source_blocks.source_spacing = None  # both stacks go by the target's
        self.state_input = Linear(2 * embedding_width, width)
        self.time_input = Linear(2 * _TIME_FREQUENCIES, width)
        self.blocks = Stack(Block(width, shape.heads) for _ in range(shape.depth)).with_locality(shape)
        self.norm = rms_norm(width)
        self.unembedding = Unembedding(width, token_ids, special.unk)
        self.register_buffer("table", torch.zeros(len(token_ids), embedding_width))
        for block in *self.source_blocks, *self.blocks:  # each starts as the identity
            nn.init.zeros_(block.get_parameter("attention.out.weight"))
            nn.init.zeros_(block.get_parameter("mlp.down.weight"))

    @property
    def eos_class(self) -> Tensor:
        return (self.token_ids < self.special.eos).sum()

    def encode(self, x: Tensor, is_source: Tensor) -> Tensor:
        """The (N, width) states of the sources among the (B, L, D) embeddings. All masks are on the host."""
        positions, is_used = self._place(is_source, is_source)
        return self.source_blocks(self.source_input(at(x, is_source)), positions, is_used[:, None])

    def context(self, encoded: Tensor, is_source: Tensor, is_target: Tensor) -> Context:
        (of_source, source_keys), (of_target, target_keys) = (self._place(y, is_source) for y in (is_source, is_target))
        rows = to_device(is_target.nonzero()[:, 0], self.device)
        return Context(Memory(encoded, of_source), of_target, rows, torch.cat([source_keys, target_keys], 1)[:, None])

    def forward(self, t: Tensor, z: Tensor, c: Tensor, context: Context) -> Tensor:
        """The head's features, from each row's time, and the (N, D) state and previous prediction."""
        phases = t[:, None] * torch.logspace(0, 2, _TIME_FREQUENCIES, device=t.device)
        time = self.time_input(torch.cat([phases.cos(), phases.sin()], -1))
        h = self.state_input(torch.cat([z, c], -1)) + time.index_select(0, context.rows)
        return self.norm(self.blocks(h, context.positions, context.visible, memory=context.source))

    def likeliest(
        self, features: Tensor, watch: Callable[[Tensor, slice], object] | None = None
    ) -> tuple[Tensor, Tensor]:
        """The log-probabilities and the classes of each position's likeliest tokens, both (N, k).

        `watch` gets all probabilities, for some positions at a time.
        """
        best = []
        for part in chunks(len(features), len(self.table), features.device):
            p = self.unembedding(features[part]).softmax(-1)
            best.append(p.topk(min(LIKELIEST, len(self.table))))
            if watch:
                watch(p, part)
        return torch.cat([p for p, _ in best]).log(), torch.cat([classes for _, classes in best])

    def _place(self, where: Tensor, is_source: Tensor) -> tuple[Positions, Tensor]:
        """The packed positions `where`, and which of their keys are in use. Each row's first moves to the front."""
        rows, columns = where.nonzero().T
        columns = columns - where.byte().argmax(1)[rows]
        is_used = torch.zeros(len(where), 1 + max(columns.tolist(), default=0), dtype=torch.bool)
        is_used[rows, columns] = True
        packing, places = Packing.of(is_used, self.device), self.blocks.places(to_device(is_source, self.device))
        return Positions.at(at(places, where), self.blocks.head_width, packing), packing.is_used
