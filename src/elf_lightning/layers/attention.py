"""Attention, and what it may read besides its own positions."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from elf_lightning.layers.linear import Linear, linear
from elf_lightning.layers.positions import Positions

#: (B, queries, keys), true where a query may read a key. With None, each reads all.
Mask = Tensor | Literal["causal"] | None
KeysAndValues = tuple[Tensor, Tensor]
_MOST_KEYS_UNFUSED = 256  # beyond that, the weights that the backward pass keeps take too much memory


class Memory(NamedTuple):
    """States that are only read, such as an encoder's output. Their keys come before the block's own."""

    states: Tensor
    positions: Positions


@dataclass
class BlockCache:
    """What one block keeps of earlier passes, and where this pass writes. `caching.KVCache` makes them.

    Attributes:
        keys_and_values: (B, 2, heads, slots, head width).
        states: (B, slots, width) the inputs of the block's neighbours, if it has any.
        rows: (B, 1) counting from 0.
        recent: (B, n, k) for each position of the pass, the slots of its earlier neighbours, and last its own.
    """

    keys_and_values: Tensor
    states: Tensor | None
    rows: Tensor
    recent: Tensor

    def store(self, k: Tensor, v: Tensor) -> None:
        self.keys_and_values[self.rows, :, :, self.recent[..., -1]] = torch.stack([k, v], 2)

    def extend(self, k: Tensor, v: Tensor, mask: Mask) -> KeysAndValues:
        """From a pass's own keys and values to all that its mask covers. A causal pass starts the rows."""
        self.store(k, v)
        if isinstance(mask, Tensor):
            k, v = self.keys_and_values[:, :, :, : mask.shape[2]].transpose(2, 3).unbind(1)
        return k, v

    def with_neighbours(self, x: Tensor) -> Tensor:
        """(B, n, k, width) the states at the recent slots, once `x` is stored."""
        assert self.states is not None
        self.states[self.rows, self.recent[..., -1]] = x
        return self.states[self.rows[..., None], self.recent]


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
        if q.is_cpu and q.dtype == torch.bfloat16 and q.requires_grad and k.shape[1] <= _MOST_KEYS_UNFUSED:
            return _attend_unfused(q, k, v, mask)
        if padding := -self.head_width % 8:  # fused kernels take multiples of 8, and ELF-M's heads are 66 wide
            q, k, v = (F.pad(y, (0, padding)) for y in (q, k, v))
        q, k, v = (y.transpose(1, 2) for y in (q, k, v))
        visible, causal = mask[:, None] if isinstance(mask, Tensor) else None, isinstance(mask, str)
        mixed = F.scaled_dot_product_attention(q, k, v, visible, is_causal=causal, scale=self.head_width**-0.5)
        return mixed.transpose(1, 2)[..., : self.head_width].flatten(2)

    def output(self, mixed: Tensor, h: Tensor) -> Tensor:
        """From what the queries have read. A variant may also use the input `h`."""
        return self.out(mixed)


def _attend_unfused(q: Tensor, k: Tensor, v: Tensor, mask: Mask) -> Tensor:
    """By two plain products, since the fused kernel's backward pass is slow in bf16 on a CPU."""
    scores = (q.transpose(1, 2) @ k.permute(0, 2, 3, 1)).float() * q.shape[-1] ** -0.5
    if mask is not None:
        visible = mask[:, None] if isinstance(mask, Tensor) else torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
        scores = scores.masked_fill(~visible, torch.finfo(scores.dtype).min)
    return (scores.softmax(-1).to(v.dtype) @ v.transpose(1, 2)).transpose(1, 2).flatten(2)
