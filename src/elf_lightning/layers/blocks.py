"""The transformer block and what it is made of."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from elf_lightning.layers.linear import Linear, linear
from elf_lightning.runtime.errors import require, require_at_least


def check_stack(depth: int, width: int, heads: int) -> None:
    require_at_least(1, depth=depth, width=width, heads=heads)
    require(width % (2 * heads) == 0, f"width ({width}) must be a multiple of twice the heads ({heads}).")


def rms_norm(width: int) -> nn.RMSNorm:
    return nn.RMSNorm(width, eps=1e-6)


def rotation_table(length: int, prefix: int, head_width: int, device: torch.device) -> Tensor:
    """RoPE's (cos, sin), as (prefix + length, 1, head width / 2, 2). The prefix gets the angle 0."""
    positions = torch.arange(-prefix, length, device=device).clamp(min=0)
    frequencies = 10000 ** -(torch.arange(0, head_width, 2, device=device) / head_width)
    angles = positions[:, None, None] * frequencies
    return torch.stack([angles.cos(), angles.sin()], -1)


def rotate(x: Tensor, table: Tensor) -> Tensor:
    """Turn each pair of adjacent channels of (B, L, heads, head width)."""
    pairs = x.unflatten(-1, (-1, 2))
    if torch.compiler.is_compiling():  # the compiler fuses this form, and has no code for complex numbers
        (a, b), (cos, sin) = pairs.unbind(-1), table.unbind(-1)
        return torch.stack([a * cos - b * sin, b * cos + a * sin], -1).flatten(-2)
    return torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(table)).flatten(-2)


class Attention(nn.Module):
    """Attention with normed queries and keys, and RoPE. By default every position sees all others."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.head_width = heads, width // heads
        self.qkv = Linear(width, 3 * width)
        self.q_norm = rms_norm(self.head_width)
        self.k_norm = rms_norm(self.head_width)
        self.out = Linear(width, width)

    def forward(self, h: Tensor, rotation: Tensor) -> Tensor:
        return self.attend(*self.project(h, rotation))

    def project(self, h: Tensor, rotation: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values, each as (B, L, heads, head width)."""
        q, k, v = self.qkv(h).unflatten(-1, (3, self.heads, self.head_width)).unbind(2)
        q = rotate(self.q_norm(q.float()), rotation).to(v.dtype)
        return q, rotate(self.k_norm(k.float()), rotation).to(v.dtype), v

    def keys_and_values(self, h: Tensor, rotation: Tensor) -> tuple[Tensor, Tensor]:
        """As `project`, for positions that are only read."""
        width = self.out.in_features
        both = linear(h, self.qkv.weight[width:], self.qkv.bias[width:])
        k, v = both.unflatten(-1, (2, self.heads, self.head_width)).unbind(2)
        return rotate(self.k_norm(k.float()), rotation).to(v.dtype), v

    def attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, causal: bool = False) -> Tensor:
        """`mask` is (B, queries, keys), and true where a query may read a key."""
        if padding := -self.head_width % 8:  # fused kernels take multiples of 8, and ELF-M's heads are 66 wide
            q, k, v = (F.pad(y, (0, padding)) for y in (q, k, v))
        q, k, v = (y.transpose(1, 2) for y in (q, k, v))
        mask = None if mask is None else mask[:, None]
        mixed = F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, scale=self.head_width**-0.5)
        return self.out(mixed.transpose(1, 2)[..., : self.head_width].flatten(2))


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
    """A pre-norm transformer block: the unit that is compiled, checkpointed and sharded."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention_norm = rms_norm(width)
        self.attention = Attention(width, heads)
        self.mlp_norm = rms_norm(width)
        self.mlp = SwiGLU(width)

    def forward(self, h: Tensor, rotation: Tensor, *condition: Tensor) -> Tensor:
        return self.feed_forward(h + self.attention(self.attention_norm(h), rotation))

    def feed_forward(self, h: Tensor) -> Tensor:
        return h + self.mlp(self.mlp_norm(h))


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

    def rotation(self, length: int, prefix: int, device: torch.device) -> Tensor:
        head_width = self.get_submodule("0.attention").head_width
        assert isinstance(head_width, int)
        return rotation_table(length, prefix, head_width, device)

    def forward(self, h: Tensor, prefix: int = 0, *condition: Tensor) -> Tensor:
        rotation = self.rotation(h.shape[1] - prefix, prefix, h.device)
        with self.autocast(h.device):
            for block in self:
                h = block(h, rotation, *condition)
        return h[:, prefix:]
