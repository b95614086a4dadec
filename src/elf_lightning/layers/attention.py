"""Attention, and what it may read besides its own positions."""

from typing import Literal, NamedTuple, Protocol

from torch import Tensor, nn
from torch.nn import functional as F

from elf_lightning.layers.linear import Linear, linear
from elf_lightning.layers.positions import Positions

#: (B, queries, keys), true where a query may read a key. With None, each reads all.
Mask = Tensor | Literal["causal"] | None
KeysAndValues = tuple[Tensor, Tensor]


class Memory(NamedTuple):
    """States that are only read, such as an encoder's output. Their keys come before the block's own."""

    states: Tensor
    positions: Positions


class Cache(Protocol):
    def extend(self, block: nn.Module, k: Tensor, v: Tensor) -> KeysAndValues:
        """From a pass's own keys and values to all that its queries may read."""

    def preceding(self, layer: nn.Module, x: Tensor, count: int) -> list[Tensor]:
        """What `layer` was given at each of the `count` positions before those of `x`, in order, and last `x`."""


class Attention(nn.Module):
    """Attention with normed queries and keys, and RoPE."""

    def __init__(self, width: int, heads: int, bias: bool = True) -> None:
        super().__init__()
        self.heads, self.head_width = heads, width // heads
        self.qkv = Linear(width, 3 * width, bias)
        self.q_norm = nn.RMSNorm(self.head_width, eps=1e-6)
        self.k_norm = nn.RMSNorm(self.head_width, eps=1e-6)
        self.out = Linear(width, width, bias)

    def project(self, h: Tensor, positions: Positions) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values, each as (B, L, heads, head width)."""
        q, k, v = self.qkv(h).unflatten(-1, (3, self.heads, self.head_width)).unbind(-3)
        q = positions.rotate(self.q_norm(q.float())).to(v.dtype)
        k = positions.rotate(self.k_norm(k.float())).to(v.dtype)
        return positions.to_rows(q), positions.to_rows(k), positions.to_rows(v)

    def keys_and_values(self, h: Tensor, positions: Positions) -> KeysAndValues:
        """As `project`, for positions that are only read."""
        width = self.out.in_features
        both = linear(h, self.qkv.weight[width:], self.qkv.bias[width:])
        k, v = both.unflatten(-1, (2, self.heads, self.head_width)).unbind(-3)
        return positions.to_rows(positions.rotate(self.k_norm(k.float())).to(v.dtype)), positions.to_rows(v)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Mask) -> Tensor:
        """(B, L, width): what each query reads, before the output Linear."""
        if padding := -self.head_width % 8:  # fused kernels take multiples of 8, and ELF-M's heads are 66 wide
            q, k, v = (F.pad(y, (0, padding)) for y in (q, k, v))
        q, k, v = (y.transpose(1, 2) for y in (q, k, v))
        visible, causal = mask[:, None] if isinstance(mask, Tensor) else None, isinstance(mask, str)
        mixed = F.scaled_dot_product_attention(q, k, v, visible, is_causal=causal, scale=self.head_width**-0.5)
        return mixed.transpose(1, 2)[..., : self.head_width].flatten(2)

    def output(self, mixed: Tensor, h: Tensor) -> Tensor:
        """From what the queries have read. A variant may also use the input `h`."""
        return self.out(mixed)
