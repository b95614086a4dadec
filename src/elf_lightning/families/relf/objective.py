"""ReLF's loss: the cross-entropy of the tokens, with guidance learned in the logits."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from elf_lightning.core.batch import Batch, rows_where, to_device
from elf_lightning.core.losses import Losses
from elf_lightning.core.randomness import normal_rows, spread_evenly
from elf_lightning.families.common.rows import at, count_of, even_uniforms, training_rngs
from elf_lightning.families.relf.network import DROPOUT_RANGE, ReLFNetwork
from elf_lightning.flow.path import per_row, training_guidance
from elf_lightning.layers.linear import linear


@dataclass(frozen=True)
class Draws:
    """Everything random about B rows. Only `noise` is on the device.

    Attributes:
        u: (B,) the place on the schedule.
        guidance: (B,) ω.
        use_self_cond: (B,) k.
        noise: (B, L, D) standard normal.
        dropout_keys: (B, L, 1), where there is dropout.
    """

    u: Tensor
    guidance: Tensor
    use_self_cond: Tensor
    noise: Tensor
    dropout_keys: Tensor | None = None

    @staticmethod
    def of(batch: Batch, seed: int, network: ReLFNetwork, with_dropout: bool) -> "Draws":
        rngs, length = training_rngs(batch, seed), batch.tokens.shape[1]
        guidance = training_guidance(torch.tensor([rng.random() for rng in rngs]))
        noise, keys = normal_rows(rngs, (length, network.table.shape[1]), network.device), None
        if with_dropout:
            keys = torch.from_numpy(np.stack([rng.integers(DROPOUT_RANGE, size=(length, 1)) for rng in rngs]))
        return Draws(even_uniforms(batch.slot, seed)[0], guidance, spread_evenly(batch.slot, 0.5)[0], noise, keys)


def relf_losses(network: ReLFNetwork, batch: Batch, draws: Draws) -> Losses:
    """The cross-entropy of f + A − k·(1 − 1/ω)·(f₁ − f₀). Pass f₀ has no self-condition, and f₁ has f₀'s prediction."""
    device, head, classes = network.device, network.unembedding, network.classes_of(batch)
    t, guidance = network.time_at(draws.u), to_device(draws.guidance, device)
    z = network.state(classes, draws.noise, t)
    # The head is linear, so the logits' difference is kept as that of their features.
    c, shift = torch.zeros_like(z), z.new_zeros(*classes.shape, head.in_features)
    if len(chosen := rows_where(draws.use_self_cond)):
        with torch.no_grad():
            rows = to_device(chosen, device)
            conditions = t[rows], guidance[rows], batch[chosen]
            plain = network(z[rows], c[rows], *conditions)
            c.index_copy_(0, rows, network.prediction(plain, z[rows], t[rows]))
            conditioned = network(z[rows], c[rows], *conditions)
            shift.index_copy_(0, rows, per_row(1 - 1 / guidance[rows]) * (conditioned - plain))
    keys = None if draws.dropout_keys is None else to_device(draws.dropout_keys, device)
    features = network(z, c, t, guidance, batch, keys)

    def summed(where: Tensor, is_guided: bool) -> Tensor:
        states, times, right, shifts = (at(y, where) for y in (z, per_row(t).expand(*where.shape, 1), classes, shift))

        def inputs(part: slice) -> list[Tensor]:
            fixed = network.analytic(states[part], times[part])
            if is_guided:
                fixed -= linear(shifts[part], head.weight.detach())
            return [fixed, right[part]]

        return head.chunked_loss(at(features, where), _cross_entropy, inputs)

    is_guided = draws.use_self_cond[:, None]
    loss = summed(batch.in_loss & is_guided, True) + summed(batch.in_loss & ~is_guided, False)
    return {"token_loss": (loss, count_of(batch.in_loss, device))}


def _cross_entropy(logits: Tensor, fixed: Tensor, right: Tensor) -> Tensor:
    return F.cross_entropy(logits + fixed, right, reduction="none")
