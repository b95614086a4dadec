"""ReLF's network. Its logits f only correct the analytic ones A, which are what a position's own state says."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from elf_lightning.core.batch import Batch, to_device
from elf_lightning.families.common.token_flow import expected_embedding
from elf_lightning.families.common.transformer import Shape, Transformer
from elf_lightning.flow.path import per_row, pin
from elf_lightning.layers.attention import Attention
from elf_lightning.layers.blocks import Modulation, SwiGLU
from elf_lightning.layers.chunked import chunks
from elf_lightning.layers.linear import Linear, linear, zero_linear
from elf_lightning.layers.positions import Positions
from elf_lightning.layers.scalars import ScalarEmbedding
from elf_lightning.networks.conditioning import ModulatedBlock
from elf_lightning.runtime.errors import require_at_least, require_within
from elf_lightning.tokenizer import SpecialIds

#: Dropout's random numbers lie below this.
DROPOUT_RANGE = 2**31
_CONDITION_WIDTH = 128
_SCHEDULE_POINTS = 4096
_LEAST_PRIOR, _LEAST_GAP = 1e-8, 1e-5


@dataclass(frozen=True)
class ReLFShape(Shape):
    """The network's shape. The defaults are ReLF-Small's.

    Args:
        embedding_width: The width of the table, and so of the state.
        dropout: Of the output of each attention and each MLP.
        absolute_positions: Add sinusoids of each position to its input, which the authors do not. RoPE only knows
            distances, so without them a row of noise has no positions.
    """

    embedding_width: int = 32
    dropout: float = 0.1
    absolute_positions: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, embedding_width=self.embedding_width)
        require_within(0, 0.9, dropout=self.dropout)


class GatedAttention(Attention):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads, bias=False)
        self.gate = Linear(width, width, bias=False)

    def output(self, mixed: Tensor, h: Tensor) -> Tensor:
        return self.out(mixed * self.gate(h).sigmoid())


class ReLFBlock(ModulatedBlock):
    """Its dropout hashes a random number of each position with one of each channel.

    So the mask follows from a row's own stream, and is the same on any device and when the block is recomputed.
    """

    channel_keys: Tensor

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        attention, mlp = GatedAttention(width, heads), SwiGLU(width, bias=False, multiple=64)
        super().__init__(width, heads, _CONDITION_WIDTH, attention=attention, mlp=mlp)
        self.dropout = dropout
        self.register_buffer("channel_keys", 2 * torch.randint(DROPOUT_RANGE // 2, (2, width)) + 1)

    def modulations(self, *condition: Tensor) -> tuple[Modulation, Modulation]:
        embedded, *position_keys = condition
        parts = list(self.modulation(embedded).float().chunk(6, -1))
        for gate, keys in zip((2, 5), self.channel_keys, strict=True) if position_keys else ():
            is_kept = position_keys[0] * keys % DROPOUT_RANGE >= int(self.dropout * DROPOUT_RANGE)
            parts[gate] = parts[gate] / (1 - self.dropout) * is_kept
        return tuple(parts[:3]), tuple(parts[3:])


class ReLFNetwork(Transformer):
    #: E, π and α at even steps of u. They are zero until they have been measured.
    table: Tensor
    prior: Tensor
    schedule: Tensor
    #: A given token is also read through the head's matrix, times this. It is 0 unless training gives tokens.
    source_scale: Tensor
    token_tables = ("unembedding.weight", "table", "prior")

    def __init__(self, shape: ReLFShape, token_ids: Tensor, special: SpecialIds) -> None:
        super().__init__(shape, token_ids, special, partial(ReLFBlock, dropout=shape.dropout))
        of_state = nn.init.xavier_uniform_(torch.empty(shape.width, shape.embedding_width))
        self.input_weight = nn.Parameter(F.pad(of_state, (0, shape.embedding_width))[None])  # 3-D, for Adam
        self.input_bias = nn.Parameter(torch.zeros(shape.width))
        self.absolute_positions = shape.absolute_positions
        self.time, self.guidance = ScalarEmbedding(_CONDITION_WIDTH), ScalarEmbedding(_CONDITION_WIDTH)
        self.head_modulation = zero_linear(_CONDITION_WIDTH, 2 * shape.width)
        nn.init.zeros_(self.guidance.second.weight)
        nn.init.zeros_(self.unembedding.weight)
        self.register_buffer("table", torch.zeros(len(token_ids), shape.embedding_width))
        self.register_buffer("prior", torch.zeros(len(token_ids)))
        self.register_buffer("schedule", torch.zeros(_SCHEDULE_POINTS))
        self.register_buffer("source_scale", torch.zeros(1))

    def forward(
        self, z: Tensor, c: Tensor, t: Tensor, guidance: Tensor, rows: Batch, dropout_keys: Tensor | None = None
    ) -> Tensor:
        """The head's features. The source of `rows` takes its place in the (B, L, D) state and self-condition.

        `dropout_keys` are (B, L, 1) random numbers. Without them there is no dropout.
        """
        both, given = torch.cat([z, c], -1), None
        if rows.is_source.any():
            classes, is_source = self.classes_of(rows), to_device(rows.is_source, z.device)
            both = pin(both, F.embedding(classes, self.table).repeat(1, 1, 2), is_source)
            given = self.embed(classes) * (self.source_scale * is_source[..., None])
        h = linear(both, self.input_weight[0], self.input_bias)
        if self.absolute_positions:
            places = self.blocks.places(to_device(rows.is_source, z.device))
            h = h + Positions.at(places, self.width).rotation.flatten(-3)
        embedded = F.silu(self.time(t) + self.guidance(guidance))
        positions = self.blocks.positions(z.shape[1], z.device, rows.is_source)
        condition = (embedded,) if dropout_keys is None else (embedded, dropout_keys)
        h = self.blocks(h if given is None else h + given, positions, condition=condition)
        shift, scale = self.head_modulation(embedded).chunk(2, -1)
        return self.norm(h) * (1 + scale) + shift

    def time_at(self, u: Tensor) -> Tensor:
        """t, for (B,) values of u on the host. The schedule is read by interpolating α."""
        place = u * (len(self.schedule) - 1)
        below = place.long().clamp(max=len(self.schedule) - 2)
        share, below = to_device((place - below).float(), self.device), to_device(below, self.device)
        alpha = torch.lerp(self.schedule[below], self.schedule[below + 1], share)
        return alpha / (1 + alpha)

    def state(self, classes: Tensor, noise: Tensor, t: Tensor) -> Tensor:
        """z = t·E[token] + (1 − t)·ε, with one t per row."""
        return torch.lerp(noise, F.embedding(classes, self.table), per_row(t))

    def analytic(self, z: Tensor, t: Tensor) -> Tensor:
        """A, for (N, D) states at (N, 1) times."""
        t = t.clamp(max=1 - _LEAST_GAP)
        of_states = torch.cat([t * z, -t * t / 2], 1) / (1 - t) ** 2
        of_tokens = torch.cat([self.table, self.table.square().sum(1, keepdim=True)], 1)
        with _without_tf32():
            return linear(of_states, of_tokens, self.prior.clamp(min=_LEAST_PRIOR).log())

    def logits(self, features: Tensor, z: Tensor, t: Tensor) -> Iterator[Tensor]:
        """f + A for (B, L, …) features and states, a few positions at a time."""
        features, z, t = features.flatten(0, 1), z.flatten(0, 1), t.repeat_interleave(z.shape[1])[:, None]
        for part in chunks(len(z), self.classes, z.device):
            yield self.analytic(z[part], t[part]).add_(self.unembedding(features[part]))

    def prediction(self, features: Tensor, z: Tensor, t: Tensor) -> Tensor:
        """x̂, (B, L, D)."""
        parts = []
        for logits in self.logits(features, z, t):
            with _without_tf32():
                parts.append(expected_embedding(self.table, logits))
        return torch.cat(parts).view_as(z)

    def best_classes(self, features: Tensor, z: Tensor, t: Tensor) -> Tensor:
        return torch.cat([logits.argmax(-1) for logits in self.logits(features, z, t)]).view(z.shape[:2])


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Late on the path, A is a small difference of large terms."""
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(precision)
