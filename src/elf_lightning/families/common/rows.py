"""What the losses over tokens share: which positions count, and each row's time and random numbers."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from elf_lightning.core.batch import Batch, rows_where, to_device
from elf_lightning.core.randomness import Purpose, Rngs, row_rng
from elf_lightning.families.common.transformer import Transformer

#: No time in training lies below this, and at time 1 this share of the tokens is still intact.
EPSILON = 0.001
#: The time at which sampling ends.
END = 1e-5


def filled(batch: Batch, eos: int) -> Batch:
    """Rows filled with EOS, which the loss counts. Pads would tell a network that sees ahead how long the text is."""
    return replace(batch, tokens=torch.where(batch.is_valid, batch.tokens, eos), in_loss=~batch.is_source)


def predicted(batch: Batch) -> Tensor:
    """(B, L) the tokens that a perplexity is for: the target and its EOS."""
    return batch.is_valid & ~batch.is_source


def count_of(mask: Tensor, device: torch.device) -> Tensor:
    """The positions in a mask on the host, as the weight of a loss."""
    return to_device(mask.sum().float(), device)


def at(values: Tensor, where: Tensor) -> Tensor:
    """`values[where]` for a (B, L) mask on the host, without waiting for the device."""
    return values.flatten(0, 1).index_select(0, to_device(rows_where(where.flatten()), values.device))


def cross_entropy(network: Transformer, features: Tensor, tokens: Tensor, weights: Tensor) -> Tensor:
    """The weighted sum of −log p(token). Only positions with a weight get logits. Both (B, L) are on the host."""
    where = weights > 0
    tokens, weights = (to_device(y[where], features.device) for y in (tokens, weights.float()))
    return network.unembedding.loss(at(features, where), tokens, weights)


def training_rngs(batch: Batch, seed: int) -> Rngs:
    return [row_rng(Purpose.TRAINING, seed, slot) for slot in batch.slot.tolist()]


def even_uniforms(slots: Tensor, seed: int, count: int = 1) -> Tensor:
    """(count, B) uniforms in float64, such that any run of slots covers [0, 1) evenly.

    They do the work of stratified draws, and need not know the batch size. Each is a random offset plus the slot times
    an irrational step, modulo 1.
    """
    steps = np.array([(5**0.5 - 1) / 2, 2**0.5 - 1, 3**0.5 - 1])[:count, None]
    offsets = row_rng(Purpose.TIMES, seed, 0).random((count, 1))
    return torch.from_numpy((offsets + slots.numpy() * steps) % 1)


def training_time(uniform: Tensor) -> Tensor:
    """Time runs from data at 0 to noise at 1."""
    return EPSILON + (1 - EPSILON) * uniform


def intact_share(t: Tensor) -> Tensor:
    """α(t)."""
    return 1 - (1 - EPSILON) * t
