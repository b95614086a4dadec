"""Where each hidden state lies in its row."""

from typing import NamedTuple

import torch
from torch import Tensor

from elf_lightning.core.batch import rows_where, to_device


def padded_size(size: int, most: int, device: torch.device) -> int:
    """`size` itself on a CPU. Elsewhere a power of two from 16 on, or `most`: each new shape has to be planned for."""
    return min(most, size if device.type == "cpu" else max(16, 1 << (size - 1).bit_length()))


def used_columns(is_used: Tensor, device: torch.device) -> slice:
    """The start of some rows that holds all their used positions, from a (B, L) mask on the host."""
    return slice(padded_size(1 + max(rows_where(is_used.any(0)).tolist(), default=0), is_used.shape[1], device))


class Packing(NamedTuple):
    """Some positions of B rows, laid end to end as N states, so that the dense layers spend nothing on the others.

    Attributes:
        is_used: (B, L) which positions they are.
        places: (N,) their places among all B · L.
    """

    is_used: Tensor
    places: Tensor

    @staticmethod
    def of(is_used: Tensor, device: torch.device) -> "Packing":
        """From a mask on the host."""
        return Packing(to_device(is_used, device), to_device(rows_where(is_used.flatten()), device))

    def pack(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1).index_select(0, self.places)

    def unpack(self, x: Tensor) -> Tensor:
        """(B, L, …), with zeros at the other positions."""
        rows = x.new_zeros(self.is_used.numel(), *x.shape[1:]).index_copy_(0, self.places, x)
        return rows.unflatten(0, self.is_used.shape)


class Positions(NamedTuple):
    """The places of some hidden states.

    Attributes:
        rotation: RoPE's (cos, sin) for each, as (…, 1, head width / 2, 2). Rows may share them.
        packing: Where the states are (N, width) and not (B, L, width), how they form rows.
        outputs: The numbers of those packed states that are needed of the last block. Unset, all are.
    """

    rotation: Tensor
    packing: Packing | None = None
    outputs: Tensor | None = None

    @staticmethod
    def at(places: Tensor, head_width: int, packing: Packing | None = None) -> "Positions":
        frequencies = 10000 ** -(torch.arange(0, head_width, 2, device=places.device) / head_width)
        angles = places[..., None, None] * frequencies
        return Positions(torch.stack([angles.cos(), angles.sin()], -1), packing)

    def to_rows(self, x: Tensor) -> Tensor:
        return x if self.packing is None else self.packing.unpack(x)

    def from_rows(self, x: Tensor) -> Tensor:
        return x if self.packing is None else self.packing.pack(x)

    def rotate(self, x: Tensor) -> Tensor:
        """Turn each pair of adjacent channels of (…, heads, head width)."""
        pairs = x.unflatten(-1, (-1, 2))
        if torch.compiler.is_compiling():  # the compiler fuses this form, and has no code for complex numbers
            (a, b), (cos, sin) = pairs.unbind(-1), self.rotation.unbind(-1)
            return torch.stack([a * cos - b * sin, b * cos + a * sin], -1).flatten(-2)
        return torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(self.rotation)).flatten(-2)
