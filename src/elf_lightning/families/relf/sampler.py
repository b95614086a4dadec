"""From noise to tokens, by Euler steps with momentum guidance and fresh noise."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from elf_lightning.core.batch import Batch, to_device
from elf_lightning.core.randomness import Rngs, normal_rows
from elf_lightning.core.sampling import BaseSampler, Extras
from elf_lightning.core.watching import show_classes
from elf_lightning.families.common.token_flow import require_finite
from elf_lightning.families.relf.network import ReLFNetwork
from elf_lightning.flow.momentum import with_momentum
from elf_lightning.flow.path import shifted
from elf_lightning.runtime.errors import require_at_least, require_positive


@dataclass(frozen=True)
class ReLFSampler(BaseSampler):
    """The defaults are those of ReLF-Small's main result.

    Args:
        steps: Network passes. The last one gives the tokens.
        gamma: Each step renews the share gamma / steps of the noise, and at most all. 0 is the ODE.
        guidance: The learned self-conditioning guidance ω. Training covers 0.5 to 5.
        momentum: How far each step leans away from the average of the velocities before it.
        time_grid: Even steps in t, or along the measured schedule, which is our addition.
        early_stop: Take the first steps of a grid of this many times the steps.
        time_shift: Move the grid toward the noise: a share x of it becomes x / (s − (s − 1)·x).
    """

    steps: int = 64
    gamma: float = 24.0
    guidance: float = 1.7
    momentum: float = 0.0
    time_grid: Literal["uniform", "schedule"] = "uniform"
    early_stop: int = 1
    time_shift: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, steps=self.steps, early_stop=self.early_stop)
        require_positive(time_shift=self.time_shift)
        require_at_least(0, gamma=self.gamma, guidance=self.guidance, momentum=self.momentum)

    def times(self, network: ReLFNetwork, strength: float | None = None) -> Tensor:
        """(steps,) the time of each pass. A rewrite goes over the last share `strength` of the schedule."""
        shares = shifted(torch.arange(self.steps).double() / (self.early_stop * self.steps), self.time_shift)
        u = 0.0 if strength is None else 1 - strength
        if self.time_grid == "schedule":
            return network.time_at(u + (1 - u) * shares)
        start = network.time_at(shares.new_full((1,), u))
        return start + (1 - start) * to_device(shares.float(), start.device)


def noise_of(rngs: Rngs, given: Batch, network: ReLFNetwork) -> Callable[[], Tensor]:
    """Each call draws (B, L, D) standard normal noise from the rows' streams."""
    return lambda: normal_rows(rngs, (given.tokens.shape[1], network.table.shape[1]), network.device)


def write(
    network: ReLFNetwork, given: Batch, sampler: ReLFSampler, noise: Callable[[], Tensor], extras: Extras
) -> Tensor:
    """(B, L) the likeliest classes of the last pass."""
    z, times = noise(), sampler.times(network, extras.strength)
    z = z if extras.noise is None else extras.noise.to(z)
    if extras.strength is not None:
        z = network.state(network.classes_of(given), z, times[0].expand(len(z)))
    c, guidance, average = torch.zeros_like(z), z.new_full((len(z),), sampler.guidance), None
    renewed = min(sampler.gamma / sampler.steps, 1)
    for number, t in enumerate(times):
        by_row, is_last = t.expand(len(z)), number == sampler.steps - 1
        features = network(z, c, by_row, guidance, given)
        show_classes(network, partial(network.best_classes, features, z, by_row))
        if is_last:
            break
        c, duration = network.prediction(features, z, by_row), times[number + 1] - t
        step_length = sampler.early_stop * sampler.steps * duration
        velocity, average = with_momentum((c - z) / (1 - t), average, sampler.momentum, step_length)
        target = z + (1 - t) * velocity
        if renewed:
            z = torch.lerp(z, t * target, renewed) + (1 - t) * (1 - (1 - renewed) ** 2) ** 0.5 * noise()
        z = torch.lerp(z, target, duration / (1 - t))
    require_finite(features)
    return network.best_classes(features, z, by_row)
