"""Training for prompts: in a share of the text rows, some tokens are given instead of learned."""

from dataclasses import replace

import numpy as np
import torch

from elf_lightning.core.batch import Batch
from elf_lightning.core.randomness import Purpose, row_rng

_MOST_GAPS = 3


def with_prompts(batch: Batch, share: float, seed: int, prefix_only: bool = False) -> Batch:
    """Make a source of a random prefix, or of all but a few gaps, in `share` of the rows that have no source.

    The choice follows from a row's number, not from its slot, so that its embeddings can be kept between epochs.
    """
    if not share:
        return batch
    given = batch.is_source.numpy().copy()
    for row, index, length in zip(given, batch.index.tolist(), batch.is_valid.sum(1).tolist(), strict=True):
        rng = row_rng(Purpose.PROMPTS, seed, index)
        if row.any() or length < 3 or rng.random() >= share:
            continue
        if prefix_only or rng.random() < 0.5:
            row[: rng.integers(1, length - 1)] = True
            continue
        edges = rng.choice(length + 1, 2 * rng.integers(1, min(_MOST_GAPS, length // 2) + 1), replace=False)
        row[:length] = True
        for start, end in np.sort(edges).reshape(-1, 2):
            row[start:end] = False
        row[length - 1] &= rng.random() < 0.5  # a template may pin the EOS or leave the end open
    is_source = torch.from_numpy(given)
    return replace(batch, is_source=is_source, in_loss=batch.in_loss & ~is_source)
