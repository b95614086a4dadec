"""The randomness of a training step, as a function of (seed, slot) alone."""

from dataclasses import dataclass

from torch import Tensor

from elf_lightning.core.batch import RowWise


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
