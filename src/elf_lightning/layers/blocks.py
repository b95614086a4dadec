"""The one transformer block, and a stack of them."""

from collections.abc import Callable, Iterable
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from elf_lightning.core.batch import to_device
from elf_lightning.layers.attention import Attention, BlockCache, KeysAndValues, Mask, Memory
from elf_lightning.layers.linear import Linear
from elf_lightning.layers.locality import Locality, Neighbours
from elf_lightning.layers.positions import Packing, Positions, used_columns
from elf_lightning.runtime.errors import require, require_at_least

#: The shift and the scale of a branch's input, and the gate on its output.
Modulation = tuple[Tensor, ...] | None


def check_stack(depth: int, width: int, heads: int) -> None:
    require_at_least(1, depth=depth, width=width, heads=heads)
    require(width % (2 * heads) == 0, f"width ({width}) must be a multiple of twice the heads ({heads}).")


def rms_norm(width: int) -> nn.RMSNorm:
    return nn.RMSNorm(width, eps=1e-6)


class SwiGLU(nn.Module):
    def __init__(self, width: int, bias: bool = True, multiple: int = 1) -> None:
        super().__init__()
        inner = -(-int(4 * width * 2 / 3) // multiple) * multiple
        self.up = Linear(width, 2 * inner, bias)
        self.down = Linear(inner, width, bias)

    def forward(self, h: Tensor) -> Tensor:
        gate, value = self.up(h).chunk(2, -1)
        return self.down(F.silu(gate) * value)


class Block(nn.Module):
    """A pre-norm transformer block: the unit that is compiled, checkpointed and sharded.

    A variant overrides `modulations` or `after_attention`. Both get the `condition`, which is otherwise unused.
    """

    def __init__(self, width: int, heads: int, attention: Attention | None = None, mlp: SwiGLU | None = None) -> None:
        super().__init__()
        self.attention_norm = rms_norm(width)
        self.attention = attention or Attention(width, heads)
        self.mlp_norm = rms_norm(width)
        self.mlp = mlp or SwiGLU(width)
        self.neighbours: Neighbours | None = None

    def forward(
        self,
        h: Tensor,
        positions: Positions,
        mask: Mask = None,
        cache: BlockCache | None = None,
        memory: Memory | KeysAndValues | None = None,
        condition: tuple[Tensor, ...] = (),
    ) -> Tensor:
        def attend(normed: Tensor) -> Tensor:
            q, k, v = self.attention.project(normed, positions)
            if memory is not None:
                keys, values = self.read(memory) if isinstance(memory, Memory) else memory
                k, v = torch.cat([keys, k], 1), torch.cat([values, v], 1)
            if cache is not None:
                k, v = cache.extend(k, v, mask)
            return self.attention.output(positions.from_rows(self.attention.attend(q, k, v, mask)), normed)

        if self.neighbours is not None:
            h = h + self.neighbours(h, positions, cache)
        of_attention, of_mlp = self.modulations(*condition)
        h = h + _branch(attend, self.attention_norm(h), of_attention)
        h = self.after_attention(h, *condition)
        if positions.outputs is not None:
            h = h.index_select(0, positions.outputs)
        return h + _branch(self.mlp, self.mlp_norm(h), of_mlp)

    def read(self, memory: Memory) -> KeysAndValues:
        """This block's keys and values for the memory."""
        return self.attention.keys_and_values(self.attention_norm(memory.states), memory.positions)

    def modulations(self, *condition: Tensor) -> tuple[Modulation, Modulation]:
        """Of the attention and of the MLP."""
        return None, None

    def after_attention(self, h: Tensor, *condition: Tensor) -> Tensor:
        return h


def _branch(layer: Callable[[Tensor], Tensor], normed: Tensor, modulation: Modulation) -> Tensor:
    if modulation is None:
        return layer(normed)
    shift, scale, gate = modulation
    return gate * layer(normed * (1 + scale) + shift)


class Stack(nn.ModuleList):
    """Blocks in a row. With `bf16` they run under autocast, while all else stays in fp32."""

    bf16 = False
    #: Whether the blocks are compiled. The frozen encoder follows it.
    compiled = False
    #: Where positions restart: the distance between two of a source's. It is 0 until pairs have been measured.
    source_spacing: Tensor | None

    def __init__(self, blocks: Iterable[Block] = ()) -> None:
        super().__init__(blocks)
        self.register_buffer("source_spacing", None)

    def with_locality(self, locality: Locality, causal: bool = False) -> Self:
        for block in self if locality.neighbours else ():
            assert isinstance(block, Block)
            block.neighbours = Neighbours(block.attention.out.in_features, locality.neighbours, causal)
        self.source_spacing = torch.zeros(1) if locality.restart_positions else None
        return self

    def autocast(self, device: torch.device) -> torch.autocast:
        # No cache: a cast made in a pass without gradient would cut the weights out of the next pass's graph.
        return torch.autocast(
            "cuda" if device.type == "cuda" else "cpu", torch.bfloat16, self.bf16, cache_enabled=False
        )

    @property
    def head_width(self) -> int:
        attention = self.get_submodule("0.attention")
        assert isinstance(attention, Attention)
        return attention.head_width

    def places(self, is_source: Tensor) -> Tensor:
        """(B, L) RoPE's place of each position of these rows."""
        places = torch.arange(is_source.shape[1], device=is_source.device).expand(is_source.shape)
        if (spacing := self.source_spacing) is None:
            return places
        restarted = torch.where(is_source, places * spacing, places - is_source.sum(1, keepdim=True))
        return torch.where(spacing > 0, restarted, places)

    def positions(
        self, length: int, device: torch.device, is_source: Tensor | None = None, prefix: int = 0
    ) -> Positions:
        """Of whole rows, after a prefix of control tokens, which all get the place 0."""
        places = torch.arange(length, device=device)
        if self.source_spacing is not None:
            assert is_source is not None, "positions can only restart where the source is known"
            places = self.places(to_device(is_source, device))
        return Positions.at(F.pad(places, (prefix, 0)), self.head_width)

    def pack(self, rows: Tensor, is_used: Tensor, is_source: Tensor) -> tuple[Tensor, Positions]:
        """The used starts of some rows end to end, and their positions. Both (B, L) masks are on the host."""
        columns = used_columns(is_used, rows.device)
        packing = Packing.of(is_used[:, columns], rows.device)
        places = packing.pack(self.places(to_device(is_source, rows.device))[:, columns])
        return packing.pack(rows[:, columns]), Positions.at(places, self.head_width, packing)

    def forward(
        self,
        h: Tensor,
        positions: Positions | None = None,
        mask: Mask = None,
        caches: list[BlockCache] | None = None,
        memory: Memory | list[KeysAndValues] | None = None,
        condition: tuple[Tensor, ...] = (),
    ) -> Tensor:
        """The arguments are a block's. Without `positions`, `h` is whole rows. A list of `memory` is from `read`."""
        positions = positions or self.positions(h.shape[1], h.device)
        whole = positions._replace(outputs=None)
        with self.autocast(h.device):
            for number, block in enumerate(self):
                cache = caches[number] if caches else None
                of_block = memory[number] if isinstance(memory, list) else memory
                h = block(h, positions if number == len(self) - 1 else whole, mask, cache, of_block, condition)
        return h

    def read(self, memory: Memory) -> list[KeysAndValues]:
        """Each block's keys and values for a memory that many passes will read."""
        with self.autocast(memory.states.device):
            return [block.read(memory) for block in self if isinstance(block, Block)]

    def after(self, control: Tensor, h: Tensor, is_source: Tensor | None = None) -> Tensor:
        """The output for whole rows `h` that follow these control tokens."""
        prefix = control.shape[1]
        return self(torch.cat([control, h], 1), self.positions(h.shape[1], h.device, is_source, prefix))[:, prefix:]
