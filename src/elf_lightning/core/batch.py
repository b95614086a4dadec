"""Rows of tokens. Text is a pair with an empty source."""

from dataclasses import dataclass, fields, replace
from typing import Self

import torch
from torch import Tensor


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy without making the host wait for the work that the device has queued."""
    if device.type == "cuda" and tensor.device.type == "cpu":
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)  # an expanded tensor cannot be pinned
    return tensor.to(device)  # on Apple's MPS, a non-blocking copy of a temporary tensor can read freed memory


def rows_where(mask: Tensor) -> Tensor:
    return mask.nonzero()[:, 0]


@dataclass(frozen=True)
class RowWise:
    """Tensors that share their first dimension."""

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def __getitem__(self, rows: Tensor) -> Self:
        tensors = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: value[to_device(rows, value.device)] for name, value in tensors.items()})

    def split(self, size: int) -> list[Self]:
        return [self[torch.arange(start, min(start + size, len(self)))] for start in range(0, len(self), size)]


@dataclass(frozen=True)
class Batch(RowWise):
    """B rows of L positions. They stay on the host, where choosing rows and positions costs no wait for the device.

    Attributes:
        tokens: (B, L) token ids.
        is_source: (B, L) the source's positions.
        is_valid: (B, L) the positions before the pad or the fill.
        in_loss: (B, L) the positions that the loss counts.
        index: (B,) each row's number in its split.
        slot: (B,) each row's place in the run: step · global batch + its place in the global batch.
    """

    tokens: Tensor
    is_source: Tensor
    is_valid: Tensor
    in_loss: Tensor
    index: Tensor
    slot: Tensor

    def shortened(self, length: int) -> Self:
        """The first `length` positions of each row."""
        names = "tokens", "is_source", "is_valid", "in_loss"
        return replace(self, **{name: getattr(self, name)[:, :length].contiguous() for name in names})
