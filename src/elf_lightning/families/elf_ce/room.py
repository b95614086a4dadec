"""How many positions a target gets, from the length of its source."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from elf_lightning.data.rows import Rows

#: The share of the training targets that fit their first room.
_FITTING = 0.99


class Room(NamedTuple):
    """`slope · n + offset` positions for a source of n tokens. A longer target gets twice as many, and so on."""

    slope: float
    offset: float

    @staticmethod
    def measure(rows: Rows) -> "Room":
        """The line of least squares through the pairs' lengths, raised until nearly all lie below it."""
        if not rows.layout.has_source:
            return WHOLE_ROW
        sources, targets = rows.typical_lengths().T
        slope = round(max(0.0, np.mean((sources - sources.mean()) * targets) / (sources.var() or 1)), 3)
        return Room(float(slope), round(float(np.quantile(targets - slope * sources, _FITTING)), 3))

    def size(self, is_source: Tensor) -> Tensor:
        """(B,) each row's first room. The row itself may be shorter."""
        return (self.slope * is_source.sum(1).double() + self.offset).ceil().long().clamp(min=1)


WHOLE_ROW = Room(0.0, 2.0**31)


def first_free(is_source: Tensor, size: Tensor) -> Tensor:
    """(B, L) the first `size` positions of each row that are not given."""
    return ~is_source & (torch.cumsum(~is_source, 1) <= size[:, None])
