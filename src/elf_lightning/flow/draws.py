"""The randomness of a training step, as a function of (seed, slot) alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

from elf_lightning.flow.batch import RowWise


class Stream(IntEnum):
    """What a random stream serves, so that no two uses of one seed share their numbers."""

    ROW_ORDER = 1
    TRAINING = 2
    MASKING = 3
    SAMPLING = 4


def stream(use: Stream, seed: int, index: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(use, index)))


def normal_rows(rngs: Sequence[np.random.Generator], shape: tuple[int, int], device: torch.device) -> Tensor:
    """Standard normal noise of `shape` for each stream, made on the device."""
    noise = torch.empty(len(rngs), *shape, device=device)
    if device.type != "meta":  # operations are counted there, and it has no generator
        generator = torch.Generator(device)
        for row, rng in zip(noise, rngs, strict=True):
            row.normal_(generator=generator.manual_seed(int(rng.integers(2**63))))
    return noise


def deal(slots: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """Pick `share` of all slots, evenly spaced, so that every batch holds nearly the same number of picks.

    Returns whether each slot is picked, and how many earlier slots were not.
    """
    parts = 1_000_000
    picks = round(share * parts)
    picked_before = slots * picks // parts
    return (slots + 1) * picks // parts > picked_before, slots - picked_before


@dataclass(frozen=True)
class Draws(RowWise):
    """Everything random about B rows. Only `noise` is on the device.

    Attributes:
        decode: (B,) decode rows; the others are denoise rows.
        use_self_cond: (B,) denoise rows that are self-conditioned.
        drop_source: (B,) rows that do not see their source.
        times: (B, K) the row's time t, followed in distillation by the times of the teacher's steps.
        guidance: (B,) ω.
        decode_level: (B, L) the share of signal at each position of a decode row.
        noise: (B, L, D) standard normal.
    """

    decode: Tensor
    use_self_cond: Tensor
    drop_source: Tensor
    times: Tensor
    guidance: Tensor
    decode_level: Tensor
    noise: Tensor
