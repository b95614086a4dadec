"""The objectives of MMD post-training (arXiv:2610.06648). Its generator denoises only at t = 0."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from elf_lightning.core.batch import Batch, to_device
from elf_lightning.core.losses import Losses
from elf_lightning.core.randomness import Purpose, normal_rows, row_rng
from elf_lightning.flow.draws import Draws
from elf_lightning.flow.interface import DualModeNetwork
from elf_lightning.flow.kernel import squared_mmd
from elf_lightning.flow.objective import Objective, Regression
from elf_lightning.flow.path import NOISE_SCALE, interpolate, pin
from elf_lightning.flow.sampler import Field

_FEATURE_TIME = 0.95
#: From a state, a self-condition, times and guidance to the (B, L, H) output of one of the teacher's blocks.
Hidden = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


class Roles(NamedTuple):
    """What the rows of a batch are for. The generated rows come first, in whole groups.

    Attributes:
        decode: (B,) the decode rows.
        weights: (B, L) how much each position counts.
        share_example: Whether the rows of a group are all of one example, as for pairs.
    """

    decode: Tensor
    weights: Tensor
    group_size: int
    share_example: bool


@dataclass(frozen=True)
class PairedDraws(Draws):
    """With the (B, L, D) noise of each generated row's real counterpart."""

    real_noise: Tensor


@torch.no_grad()
def refine(field: Field, z: Tensor, passes: int) -> Tensor:
    """The self-condition after these passes at t = 0."""
    c = field.pin(torch.zeros_like(z))
    for _ in range(passes if len(z) else 0):
        c = field(z, c, torch.zeros_like(field.guidance))
    return c


def features_of(hidden: Hidden, x: Tensor, noise: Tensor, is_source: Tensor, guidance: Tensor) -> Tensor:
    """What the teacher sees in the nearly clean embeddings `x`, which are also its self-condition."""
    t = torch.full_like(guidance, _FEATURE_TIME)
    return hidden(pin(interpolate(x, noise, t), x, is_source), x, t, guidance)


class _FromNoise(Objective):
    """The denoise rows are generated from pure noise. The decode rows are those of the model's `own` objective."""

    def __init__(self, own: Objective, roles: Roles, passes: int, guidance: float | None) -> None:
        super().__init__(drop_source_share=0)
        self.decode_noise_scale, self.decode_level = own.decode_noise_scale, own.decode_level
        self.roles, self.passes, self.guidance = roles, passes, guidance

    def draw(self, batch: Batch, seed: int, width: int, device: torch.device) -> Draws:
        draws = super().draw(batch, seed, width, device)
        guidance = draws.guidance if self.guidance is None else torch.full_like(draws.guidance, self.guidance)
        return replace(draws, decode=self.roles.decode, times=torch.zeros_like(draws.times), guidance=guidance)

    def position_weights(self, batch: Batch) -> Tensor:
        return self.roles.weights

    def losses(self, network: DualModeNetwork, x: Tensor, batch: Batch, draws: Draws) -> Losses:
        return dict(zip(self.shared_parts, self(network, x, batch, draws).values(), strict=True))

    def start(self, network: DualModeNetwork, x: Tensor, is_source: Tensor, draws: Draws) -> tuple[Field, Tensor]:
        field = Field(network, x.detach(), is_source, to_device(draws.guidance, x.device))
        return field, field.pin(NOISE_SCALE * draws.noise)


class FeatureMatching(_FromNoise):
    """The first stage: after `passes` without gradient, one more must give samples whose features look real."""

    shared_parts = ("mmd", "decode_loss")

    def __init__(
        self, own: Objective, roles: Roles, passes: int, guidance: float | None, hidden: Hidden, bandwidth: float
    ) -> None:
        super().__init__(own, roles, passes, guidance)
        self.hidden, self.bandwidth = hidden, bandwidth

    def draw(self, batch: Batch, seed: int, width: int, device: torch.device) -> Draws:
        draws, rows = super().draw(batch, seed, width, device), torch.arange(len(batch))
        if self.roles.share_example:
            firsts = torch.where(draws.decode, rows, rows - rows % self.roles.group_size)
            draws = replace(draws, guidance=draws.guidance[firsts])
        rngs = [row_rng(Purpose.TRAINING, seed, slot, 1) for slot in batch.slot.tolist()]
        return PairedDraws(**vars(draws), real_noise=normal_rows(rngs, (batch.tokens.shape[1], width), device))

    def regression(self, network: DualModeNetwork, x: Tensor, is_source: Tensor, draws: Draws) -> Regression:
        field, z = self.start(network, x, is_source, draws)
        return Regression(z, refine(field, z, self.passes), x.detach(), x.new_ones(len(x)))

    def denoise_loss(
        self, prediction: Tensor, regression: Regression, weights: Tensor, batch: Batch, draws: Draws
    ) -> Tensor:
        """Each group's score, times its rows."""
        assert isinstance(draws, PairedDraws)
        if not len(prediction):
            return prediction.sum()
        x, size = regression.target, self.roles.group_size
        is_source, guidance = (to_device(y, x.device) for y in (batch.is_source, draws.guidance))
        generated = features_of(self.hidden, pin(prediction, x, is_source), draws.noise, is_source, guidance)
        every = size if self.roles.share_example else 1
        real = features_of(self.hidden, *(y[::every] for y in (x, draws.real_noise, is_source, guidance)))
        groups = zip(generated.split(size), real.split(size // every), batch.is_source.split(size), strict=True)
        return size * torch.stack([squared_mmd(*group, self.bandwidth) for group in groups]).sum()


class RefinementDistillation(_FromNoise):
    """The second stage, IRD: the first pass learns to land where `passes` of the teacher do."""

    shared_parts = ("refine_loss", "decode_loss")

    def __init__(
        self, own: Objective, roles: Roles, passes: int, guidance: float | None, teacher: DualModeNetwork
    ) -> None:
        super().__init__(own, roles, passes, guidance)
        self.teacher = lambda: teacher  # so that it is not among this module's weights

    def regression(self, network: DualModeNetwork, x: Tensor, is_source: Tensor, draws: Draws) -> Regression:
        field, z = self.start(self.teacher(), x, is_source, draws)
        return Regression(z, refine(field, z, 0), refine(field, z, self.passes), x.new_ones(len(x)))
