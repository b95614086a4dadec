"""From noise to embeddings, by the ODE or the SDE."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self, get_args

import numpy as np
import torch
from torch import Tensor

from elf_lightning.core.sampling import BaseSampler
from elf_lightning.flow.interface import DualModeNetwork
from elf_lightning.flow.path import NOISE_SCALE, gap, interpolate, logit_normal_grid, per_row, pin
from elf_lightning.runtime.errors import require, require_at_least

TimeGrid = Literal["logit_normal", "uniform"]
Rule = Literal["released", "printed"]


@dataclass(frozen=True)
class Field:
    """The network's clean prediction for rows with given sources and guidance.

    Attributes:
        source: (B, L, D) embeddings, read at the source's positions.
        is_source: (B, L).
        guidance: (B,) the learned guidance ω.
        source_guidance: w. Any value but 1 also predicts without the source, in the same batch.
    """

    network: DualModeNetwork
    source: Tensor
    is_source: Tensor
    guidance: Tensor
    source_guidance: float = 1.0

    def pin(self, y: Tensor) -> Tensor:
        return pin(y, self.source, self.is_source)

    def __call__(self, z: Tensor, c: Tensor, t: Tensor) -> Tensor:
        if self.source_guidance == 1:
            return self.pin(self.network.denoise(z, c, t, self.guidance))
        z, c = (torch.cat([y, y.masked_fill(self.is_source[..., None], 0)]) for y in (z, c))
        with_source, without = self.network.denoise(z, c, t.repeat(2), self.guidance.repeat(2)).chunk(2)
        return self.pin(without + self.source_guidance * (with_source - without))


def step(
    field: Field,
    z: Tensor,
    c: Tensor,
    t: Tensor,
    t_next: Tensor,
    gamma: float = 0.0,
    noise: Tensor | None = None,
    rule: Rule = "released",
) -> tuple[Tensor, Tensor]:
    """Move each row from its time `t` to `t_next`. Returns the new state and the clean prediction.

    Without noise this is an Euler step of the ODE. With it, the state first goes back to the time α·t,
    with α = clip(1 − γ·(t_next − t), 0, 1).
    """
    z_back, t_back = z, t
    if noise is not None:
        alpha = (1 - gamma * (t_next - t)).clamp(0, 1)
        z_back, t_back = field.pin(interpolate(z, noise, alpha)), alpha * t
    prediction = field(z_back, c, t_back)
    z_from, t_from = (z_back, t_back) if rule == "released" else (z, t)
    return z_from + per_row((t_next - t_from) / gap(t_from)) * (prediction - z_from), prediction


@dataclass(frozen=True)
class Sampler(BaseSampler):
    """How samples are drawn. The defaults are the paper's headline setting for text.

    Args:
        steps: Number of denoising steps. One decoding pass follows them.
        gamma: How much fresh noise each step mixes in. 0 is the ODE.
        guidance: The learned self-conditioning guidance ω. Training covers 0.5 to 5.
        source_guidance: Guidance w toward the source or the prompt. Any value but 1 doubles the work.
        time_grid: Spacing of the steps: drawn per sample like the training times, or even.
        rule: The SDE's update: as in the authors' released code, or as printed in the paper.
        noise_scale: Scale of the noise that samples start from. Less gives likelier and less varied text.
    """

    steps: int = 32
    gamma: float = 1.5
    guidance: float = 3.0
    source_guidance: float = 1.0
    time_grid: TimeGrid = "logit_normal"
    rule: Rule = "released"
    noise_scale: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, noise_scale=self.noise_scale)
        require(type(self.steps) is int, f"steps must be a whole number, not {self.steps!r}.")
        require_at_least(1, steps=self.steps)
        require_at_least(0, gamma=self.gamma, guidance=self.guidance, source_guidance=self.source_guidance)
        for name, value, known in ("time_grid", self.time_grid, TimeGrid), ("rule", self.rule, Rule):
            require(value in get_args(known), f"{name} must be {' or '.join(get_args(known))}, not {value!r}.")

    def check(self, has_source: bool) -> None:
        require(has_source or self.source_guidance == 1, "source_guidance needs a source or a prompt.")

    def unconditional(self) -> Self:
        return replace(self, source_guidance=1.0)

    def times(self, rngs: Sequence[np.random.Generator]) -> Tensor:
        """(B, steps + 1): one grid for each sample's random stream."""
        if self.time_grid == "uniform":
            return torch.linspace(0, 1, self.steps + 1).repeat(len(rngs), 1)
        return torch.from_numpy(np.stack([logit_normal_grid(rng, self.steps) for rng in rngs])).float()

    def integrate(
        self, field: Field, times: Tensor, noise: Tensor, fresh_noise: Callable[[], Tensor], draft: Tensor | None = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the state and the clean prediction after each step. All noise is standard normal.

        With the embeddings of a `draft`, the path starts from them at the time `times[:, 0]`.
        """
        z = NOISE_SCALE * self.noise_scale * noise
        z = z if draft is None else torch.lerp(z, draft, per_row(times[:, 0]))
        z, prediction = field.pin(z), field.pin(torch.zeros_like(noise))
        intervals = times.shape[1] - 1
        for i in range(intervals):
            mixed_in = fresh_noise() if self.gamma > 0 and i < intervals - 1 else None  # the last step adds none
            z, prediction = step(field, z, prediction, times[:, i], times[:, i + 1], self.gamma, mixed_in, self.rule)
            yield z, prediction
