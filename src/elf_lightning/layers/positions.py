"""Where each hidden state lies in its row."""

from typing import NamedTuple

import torch
from torch import Tensor


class Positions(NamedTuple):
    """The places of some hidden states.

    Attributes:
        rotation: RoPE's (cos, sin) for each, as (…, 1, head width / 2, 2). Rows may share them.
    """

    rotation: Tensor

    @staticmethod
    def at(places: Tensor, head_width: int) -> "Positions":
        frequencies = 10000 ** -(torch.arange(0, head_width, 2, device=places.device) / head_width)
        angles = places[..., None, None] * frequencies
        return Positions(torch.stack([angles.cos(), angles.sin()], -1))

    def rotate(self, x: Tensor) -> Tensor:
        """Turn each pair of adjacent channels of (…, heads, head width)."""
        pairs = x.unflatten(-1, (-1, 2))
        if torch.compiler.is_compiling():  # the compiler fuses this form, and has no code for complex numbers
            (a, b), (cos, sin) = pairs.unbind(-1), self.rotation.unbind(-1)
            return torch.stack([a * cos - b * sin, b * cos + a * sin], -1).flatten(-2)
        return torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(self.rotation)).flatten(-2)
