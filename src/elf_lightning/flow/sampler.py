"""From noise to embeddings, by the ODE or the SDE."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor

from elf_lightning.core.randomness import Rngs
from elf_lightning.core.sampling import BaseSampler
from elf_lightning.flow.interface import DualModeNetwork
from elf_lightning.flow.path import NOISE_SCALE, gap, interpolate, logit_normal_grid, per_row, pin
from elf_lightning.runtime.errors import require, require_at_least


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


@dataclass(frozen=True)
class State:
    """Where a sampler stands. A subclass may add what its steps carry along, such as a momentum.

    Attributes:
        z: (B, L, D) the point on the path. The last one is decoded.
        prediction: (B, L, D) the latest clean prediction, which is the next pass's self-condition.
    """

    z: Tensor
    prediction: Tensor


@dataclass(frozen=True)
class Interval:
    """One step's part of the path.

    Attributes:
        t: (B,) each row's time before the step.
        t_next: (B,) and after it.
        number: Counts the steps from 0.
        noise: Draws fresh standard normal noise, from each row's own stream.
    """

    t: Tensor
    t_next: Tensor
    number: int
    is_last: bool
    noise: Callable[[], Tensor]


def euler_move(z: Tensor, prediction: Tensor, t: Tensor, duration: Tensor) -> Tensor:
    """The velocity at `z`, which is (prediction − z) / (1 − t), times each row's `duration`."""
    return per_row(duration / gap(t)) * (prediction - z)


@dataclass(frozen=True)
class Sampler(BaseSampler):
    """How samples are drawn. The defaults are the paper's headline setting for text.

    A variant overrides `step`, or `times` for another grid.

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
    time_grid: Literal["logit_normal", "uniform"] = "logit_normal"
    rule: Literal["released", "printed"] = "released"
    noise_scale: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, noise_scale=self.noise_scale)
        require(type(self.steps) is int, f"steps must be a whole number, not {self.steps!r}.")
        require_at_least(1, steps=self.steps)
        require_at_least(0, gamma=self.gamma, guidance=self.guidance, source_guidance=self.source_guidance)

    def check(self, has_source: bool) -> None:
        require(has_source or self.source_guidance == 1, "source_guidance needs a source or a prompt.")

    def unconditional(self) -> Self:
        return replace(self, source_guidance=1.0)

    def times(self, rngs: Rngs) -> Tensor:
        """(B, steps + 1): one grid for each sample's random stream."""
        if self.time_grid == "uniform":
            return torch.linspace(0, 1, self.steps + 1).repeat(len(rngs), 1)
        return torch.from_numpy(np.stack([logit_normal_grid(rng, self.steps) for rng in rngs])).float()

    def step(self, field: Field, state: State, interval: Interval) -> State:
        """An Euler step. The SDE first goes back to the time α·t, with α = clip(1 − γ·(t_next − t), 0, 1)."""
        z, t = state.z, interval.t
        if self.gamma > 0 and not interval.is_last:
            alpha = (1 - self.gamma * (interval.t_next - t)).clamp(0, 1)
            z, t = field.pin(interpolate(z, interval.noise(), alpha)), alpha * t
        prediction = field(z, state.prediction, t)
        if self.rule == "printed":
            z, t = state.z, interval.t
        return State(z + euler_move(z, prediction, t, interval.t_next - t), prediction)

    def integrate(
        self, field: Field, times: Tensor, noise: Tensor, fresh_noise: Callable[[], Tensor], draft: Tensor | None = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the state and the clean prediction after each step. All noise is standard normal.

        With the embeddings of a `draft`, the path starts from them at the time `times[:, 0]`.
        """
        z = NOISE_SCALE * self.noise_scale * noise
        z = z if draft is None else torch.lerp(z, draft, per_row(times[:, 0]))
        state, last = State(field.pin(z), field.pin(torch.zeros_like(noise))), times.shape[1] - 2
        for i in range(last + 1):
            state = self.step(field, state, Interval(times[:, i], times[:, i + 1], i, i == last, fresh_noise))
            yield state.z, state.prediction
