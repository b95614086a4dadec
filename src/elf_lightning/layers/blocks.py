"""The one transformer block, and a stack of them."""

from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from elf_lightning.layers.linear import Linear, linear
from elf_lightning.layers.positions import Positions
from elf_lightning.runtime.errors import require, require_at_least

#: (B, queries, keys), true where a query may read a key. With None, each reads all.
Mask = Tensor | Literal["causal"] | None
#: The shift and the scale of a branch's input, and the gate on its output.
Modulation = tuple[Tensor, ...] | None


class Memory(NamedTuple):
    """States that are only read, such as an encoder's output. Their keys come before the block's own."""

    states: Tensor
    positions: Positions


class Cache(Protocol):
    def extend(self, block: "Block", k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """From a pass's own keys and values to all that its queries may read."""


def check_stack(depth: int, width: int, heads: int) -> None:
    require_at_least(1, depth=depth, width=width, heads=heads)
    require(width % (2 * heads) == 0, f"width ({width}) must be a multiple of twice the heads ({heads}).")


def rms_norm(width: int) -> nn.RMSNorm:
    return nn.RMSNorm(width, eps=1e-6)


class Attention(nn.Module):
    """Attention with normed queries and keys, and RoPE."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.head_width = heads, width // heads
        self.qkv = Linear(width, 3 * width)
        self.q_norm = rms_norm(self.head_width)
        self.k_norm = rms_norm(self.head_width)
        self.out = Linear(width, width)

    def project(self, h: Tensor, positions: Positions) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values, each as (B, L, heads, head width)."""
        q, k, v = self.qkv(h).unflatten(-1, (3, self.heads, self.head_width)).unbind(-3)
        q = positions.rotate(self.q_norm(q.float())).to(v.dtype)
        return q, positions.rotate(self.k_norm(k.float())).to(v.dtype), v

    def keys_and_values(self, h: Tensor, positions: Positions) -> tuple[Tensor, Tensor]:
        """As `project`, for positions that are only read."""
        width = self.out.in_features
        both = linear(h, self.qkv.weight[width:], self.qkv.bias[width:])
        k, v = both.unflatten(-1, (2, self.heads, self.head_width)).unbind(-3)
        return positions.rotate(self.k_norm(k.float())).to(v.dtype), v

    def attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Mask) -> Tensor:
        """(B, L, width): what each query reads, before the output Linear."""
        if padding := -self.head_width % 8:  # fused kernels take multiples of 8, and ELF-M's heads are 66 wide
            q, k, v = (F.pad(y, (0, padding)) for y in (q, k, v))
        q, k, v = (y.transpose(1, 2) for y in (q, k, v))
        visible, causal = mask[:, None] if isinstance(mask, Tensor) else None, isinstance(mask, str)
        mixed = F.scaled_dot_product_attention(q, k, v, visible, is_causal=causal, scale=self.head_width**-0.5)
        return mixed.transpose(1, 2)[..., : self.head_width].flatten(2)


class SwiGLU(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        inner = int(4 * width * 2 / 3)
        self.up = Linear(width, 2 * inner)
        self.down = Linear(inner, width)

    def forward(self, h: Tensor) -> Tensor:
        gate, value = self.up(h).chunk(2, -1)
        return self.down(F.silu(gate) * value)


class Block(nn.Module):
    """A pre-norm transformer block: the unit that is compiled, checkpointed and sharded.

    A variant overrides `modulations` or `after_attention`. Both get the `condition`, which is otherwise unused.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention_norm = rms_norm(width)
        self.attention = Attention(width, heads)
        self.mlp_norm = rms_norm(width)
        self.mlp = SwiGLU(width)

    def forward(
        self,
        h: Tensor,
        positions: Positions,
        mask: Mask = None,
        cache: Cache | None = None,
        memory: Memory | None = None,
        condition: tuple[Tensor, ...] = (),
    ) -> Tensor:
        def attend(normed: Tensor) -> Tensor:
            q, k, v = self.attention.project(normed, positions)
            if memory is not None:
                k, v = (torch.cat(both, 1) for both in zip(self.read(memory), (k, v), strict=True))
            if cache is not None:
                k, v = cache.extend(self, k, v)
            return self.attention.out(self.attention.attend(q, k, v, mask))

        of_attention, of_mlp = self.modulations(*condition)
        h = h + _branch(attend, self.attention_norm(h), of_attention)
        h = self.after_attention(h, *condition)
        return h + _branch(self.mlp, self.mlp_norm(h), of_mlp)

    def read(self, memory: Memory) -> tuple[Tensor, Tensor]:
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

    def positions(self, length: int, device: torch.device, prefix: int = 0) -> Positions:
        """Of whole rows, after a prefix of control tokens, which all get the place 0."""
        return Positions.at(torch.arange(-prefix, length, device=device).clamp(min=0), self.head_width)

    def forward(
        self,
        h: Tensor,
        positions: Positions | None = None,
        mask: Mask = None,
        cache: Cache | None = None,
        memory: Memory | None = None,
        condition: tuple[Tensor, ...] = (),
    ) -> Tensor:
        """The arguments are a block's. Without `positions`, `h` is whole rows."""
        positions = positions or self.positions(h.shape[1], h.device)
        with self.autocast(h.device):
            for block in self:
                h = block(h, positions, mask, cache, memory, condition)
        return h

    def after(self, control: Tensor, h: Tensor) -> Tensor:
        """The output for whole rows `h` that follow these control tokens."""
        prefix = control.shape[1]
        return self(torch.cat([control, h], 1), self.positions(h.shape[1], h.device, prefix))[:, prefix:]
