"""FLM's network, and its states.

A state has a number for every class at every position. The network reads only its product with the input table, and
every update of a state is linear. So states are kept as that product, (B, L, width), and never at their full size.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from elf_lightning.core.batch import Batch, to_device
from elf_lightning.core.randomness import Rngs, normal_rows
from elf_lightning.families.common.categorical import over_logits
from elf_lightning.families.common.transformer import TimedShape, TimedTransformer
from elf_lightning.layers.chunked import chunks
from elf_lightning.layers.linear import linear
from elf_lightning.layers.scalars import ScalarEmbedding
from elf_lightning.tokenizer import SpecialIds

#: From row numbers to their (rows, L, V) standard normal noise. The same rows give the same noise again.
Noise = Callable[[Tensor], Tensor]
_MOST_NOISE_KEPT = 2**25  # 128 MB. More than that is made twice instead.


class FLMNetwork(TimedTransformer):
    """Its input table is not the head's, because it also carries the noise."""

    token_tables = ("table",)

    def __init__(self, shape: TimedShape, token_ids: Tensor, special: SpecialIds) -> None:
        super().__init__(shape, token_ids, special)
        self.table = nn.Parameter(0.02 * torch.randn(len(token_ids), shape.width))
        self.end_time = ScalarEmbedding(shape.width)
        nn.init.zeros_(self.end_time.second.weight)

    def embed(self, classes: Tensor) -> Tensor:
        return F.embedding(classes, self.table)

    def forward(self, state: Tensor, tau: Tensor, end: Tensor | None = None, is_source: Tensor | None = None) -> Tensor:
        """A flow map is also told the `end` of its jump. Without one, that embedding is not trained, and stays zero."""
        ending = self.end_time(tau if end is None else end)
        if end is None:
            ending = ending.detach() + 0 * ending  # ranks need every weight in the graph
        return self.after_time(state, self.time(tau) + ending, is_source)


def capped(logits: Tensor) -> Tensor:
    return 30 * (logits / 30).tanh()


def by_row(values: Tensor, device: torch.device) -> Tensor:
    """One number for each row, to multiply a state with."""
    return to_device(values.float(), device).view(-1, 1, 1)


def predict(network: FLMNetwork, batch: Batch, state: Tensor, tau: Tensor, end: Tensor | None = None) -> Tensor:
    """The features of a state whose source is set to its exact tokens. The (B,) times are on the host."""
    device = state.device
    state = torch.where(to_device(batch.is_source, device)[..., None], network.embed(network.classes_of(batch)), state)
    end = None if end is None else to_device(end.float(), device)
    return network(state, to_device(tau.float(), device), end, batch.is_source)


def predicted_state(network: FLMNetwork, features: Tensor) -> Tensor:
    """The predicted distribution at each position, as a state."""
    state = over_logits(
        network.unembedding,
        features.flatten(0, 1),
        lambda logits, _: linear(capped(logits).softmax(-1), network.table.T),
    )
    return state.unflatten(0, features.shape[:2])


def draw_noise(rngs: Rngs, length: int, network: FLMNetwork) -> Noise:
    seeds = [rng.integers(2**63) for rng in rngs]
    return lambda rows: normal_rows(
        [np.random.default_rng(seeds[row]) for row in rows.tolist()], (length, network.classes), network.device
    )


def noise_state(network: FLMNetwork, noise: Noise, rows: Tensor, length: int) -> Tensor:
    if len(rows) * length * network.classes <= _MOST_NOISE_KEPT:
        return linear(noise(rows), network.table.T)
    return _NoiseTimesTable.apply(network.table, noise, rows, length)


def noisy_state(network: FLMNetwork, batch: Batch, t: Tensor, noise: Noise, rows: Tensor) -> Tensor:
    """t·x + (1 − t)·ε, for some rows of the batch."""
    share = by_row(t[rows], network.device)
    clean = network.embed(network.classes_of(batch[rows]))
    return share * clean + (1 - share) * noise_state(network, noise, rows, batch.tokens.shape[1])


class _NoiseTimesTable(torch.autograd.Function):
    """Makes the noise a few rows at a time, and again in the backward pass instead of keeping it."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, noise: Noise, rows: Tensor, length: int) -> Tensor:
        ctx.noise, ctx.rows, ctx.shape = noise, rows, table.shape
        ctx.parts = list(chunks(len(rows), length * len(table), table.device))
        return torch.cat([linear(noise(rows[part]), table.T) for part in ctx.parts])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_table = grad.new_zeros(ctx.shape)
        for part in ctx.parts:
            grad_table += linear(grad[part].flatten(0, 1).T, ctx.noise(ctx.rows[part]).flatten(0, 1).T).T
        return grad_table, None, None, None
