"""From noise to tokens, by Euler steps or by a flow map's jumps."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from elf_lightning.core.batch import Batch
from elf_lightning.core.sampling import BaseSampler
from elf_lightning.core.watching import show_classes
from elf_lightning.families.common.categorical import over_logits
from elf_lightning.families.flm.clock import tau_of, time_of
from elf_lightning.families.flm.network import FLMNetwork, Noise, noise_state, predict, predicted_state
from elf_lightning.flow.momentum import with_momentum
from elf_lightning.flow.path import shifted
from elf_lightning.runtime.errors import require, require_at_least, require_positive, require_within


@dataclass(frozen=True)
class FLMSampler(BaseSampler):
    """A flow over one-hot tokens.

    Args:
        steps: Sampling steps, each one pass.
        rule: `euler` follows FLM's flow. `jump` takes the jumps of FMLM, its distilled form, and works for FLM too.
        gamma: With `jump`, the share of the noise that each step renews. At 1, it noises the prediction anew.
        early_stop: Take the first steps of a grid of this many times the steps.
        time_shift: Move the grid toward the noise: τ becomes τ / (s − (s − 1)·τ).
        momentum: With `euler`, how far each velocity is pushed away from the average of those before it.
    """

    steps: int = 1024
    rule: Literal["euler", "jump"] = "euler"
    gamma: float = 0.0
    _: KW_ONLY
    early_stop: int = 1
    time_shift: float = 1.0
    momentum: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, steps=self.steps, early_stop=self.early_stop)
        require_at_least(0, momentum=self.momentum)
        require_positive(time_shift=self.time_shift)
        require_within(0, 1, gamma=self.gamma)
        require(self.rule == "jump" or self.gamma == 0, "gamma has no effect with the euler rule. Use the rule jump.")
        require(self.rule == "euler" or not self.momentum, "momentum has no effect with the rule jump.")


def write(network: FLMNetwork, given: Batch, sampler: FLMSampler, new_noise: Callable[[], Noise]) -> Tensor:
    """(B, L) classes: the most likely ones of the last step."""
    rows, length, gamma = torch.arange(len(given)), given.tokens.shape[1], sampler.gamma
    taus = shifted(
        torch.linspace(0, 1 / sampler.early_stop, sampler.steps + 1, dtype=torch.float64), sampler.time_shift
    )
    times = time_of(taus, network.classes)
    landings = 1 - (1 - times[1:]) * (1 - gamma**2) ** 0.5  # a jump overshoots, and fresh noise brings it back
    ends = tau_of(landings, network.classes)
    state, mean_velocity = noise_state(network, new_noise(), rows, length), None
    for step in range(sampler.steps):
        end = ends[step].expand(len(rows)) if sampler.rule == "jump" else None
        features = predict(network, given, state, taus[step].expand(len(rows)), end)
        show_classes(network, partial(_likeliest, network, features))
        if step == sampler.steps - 1:
            break
        p, t, following, landing = predicted_state(network, features), *times[step : step + 2], landings[step]
        if sampler.momentum:
            share = float(sampler.early_stop * sampler.steps * (taus[step + 1] - taus[step]))
            velocity = (p - state) / float(1 - t + 1e-5)
            velocity, mean_velocity = with_momentum(velocity, mean_velocity, sampler.momentum, share)
            state = state + float(following - t) * velocity
        elif sampler.rule == "euler":
            state = state + float((following - t) / (1 - t + 1e-5)) * (p - state)
        else:
            state = float((1 - landing) / (1 - t)) * state + float((landing - t) / (1 - t) - landing + following) * p
        if gamma:
            state = state + float(gamma * (1 - following)) * noise_state(network, new_noise(), rows, length)
    return _likeliest(network, features)


def _likeliest(network: FLMNetwork, features: Tensor) -> Tensor:
    classes = over_logits(network.unembedding, features.flatten(0, 1), lambda logits, _: logits.argmax(-1))
    return classes.view(features.shape[:2])
