"""Random numbers as a function of the seed and a row's number, so that no generator has state to save."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

#: One random stream for each row of a batch.
Rngs = Sequence[np.random.Generator]


class Purpose(IntEnum):
    """What a generator is used for. Two uses of one seed never share their numbers."""

    ROW_ORDER = 1
    TRAINING = 2
    MASKING = 3
    SAMPLING = 4
    PROMPTS = 5
    TIMES = 9
    REFLOW = 12


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For making weights, which torch draws from its global generator. The caller's stream goes on untouched."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def row_rng(purpose: Purpose, seed: int, *index: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, *index)))


def normal_rows(rngs: Rngs, shape: tuple[int, int], device: torch.device) -> Tensor:
    """Standard normal noise of `shape` for each generator, made on the device."""
    noise = torch.empty(len(rngs), *shape, device=device)
    if device.type != "meta":  # operations are counted there, and it has no generator
        generator = torch.Generator(device)
        for row, rng in zip(noise, rngs, strict=True):
            row.normal_(generator=generator.manual_seed(int(rng.integers(2**63))))
    return noise


def spread_evenly(slots: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """Pick `share` of all slots, evenly spaced, so that every batch holds nearly the same number of picks.

    Returns whether each slot is picked, and how many earlier slots were not.
    """
    parts = 1_000_000
    picks = round(share * parts)
    picked_before = slots * picks // parts
    return (slots + 1) * picks // parts > picked_before, slots - picked_before
