"""Duo's sampler: from random tokens, every position draws anew at every step."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from elf_lightning.core.batch import Batch, to_device
from elf_lightning.core.randomness import Rngs
from elf_lightning.core.watching import show_classes
from elf_lightning.families.common.categorical import TokenSampler, draw, draw_over_logits, uniform_rows
from elf_lightning.families.common.rows import END, at, intact_share
from elf_lightning.families.duo.network import DuoNetwork
from elf_lightning.families.duo.objective import predict
from elf_lightning.runtime.errors import require_at_least


@dataclass(frozen=True)
class DuoSampler(TokenSampler):
    """Uniform-state diffusion.

    Args:
        steps: Sampling steps. One more pass follows them, the tail.
        tail: `ancestral` is one more draw, which changes almost nothing. `greedy` takes the most likely token at every
            position, which lowers both Gen. PPL and entropy.
    """

    steps: int = 1024
    tail: Literal["ancestral", "greedy"] = "ancestral"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, steps=self.steps)


def step_weights(p: Tensor, z: Tensor, alpha: float, next_alpha: float) -> Tensor:
    """(N, V) weights of the next classes: (k·[j = z] + (1 − k)/V) · (α_s·p_j + (1 − α_s)/V), with k = α_t / α_s."""
    classes, staying = p.shape[-1], alpha / next_alpha
    marginal, z = next_alpha * p + (1 - next_alpha) / classes, z.to(p.device)[:, None]
    return (marginal * ((1 - staying) / classes)).scatter_add_(1, z, staying * marginal.gather(1, z))


def noisy_rows(network: DuoNetwork, given: Batch, rngs: Rngs) -> Tensor:
    """Random classes around the given ones."""
    noise = (uniform_rows(rngs, given.tokens.shape[1]) * network.classes).long()
    return network.starting_rows(given, to_device(noise, network.device))


def write(
    network: DuoNetwork,
    start: Tensor,
    is_source: Tensor,
    sampler: DuoSampler,
    uniform: Callable[[], Tensor],
    end: float = END,
) -> Tensor:
    """Denoise the classes `start`. `uniform` gives new (B, L) numbers for each step."""
    z, free = start, ~is_source
    alphas = [*intact_share(torch.linspace(1, end, sampler.steps + 1, dtype=torch.float64)).tolist(), 1.0]

    def choose(logits: Tensor, part: slice, step: int, before: Tensor, draws: Tensor) -> Tensor:
        if step == sampler.steps and sampler.tail == "greedy":
            return logits.argmax(-1)
        return draw(step_weights(sampler.probabilities(logits), before[part], *alphas[step : step + 2]), draws[part])

    for step in range(sampler.steps + 1):
        alpha = torch.full((len(z),), alphas[step], dtype=torch.float64)
        features = at(predict(network, network.embed(z), alpha, is_source), free)
        chooser = partial(choose, step=step, before=at(z, free), draws=uniform()[free])
        z = z.masked_scatter(
            to_device(free, z.device), draw_over_logits(network.unembedding, features, chooser).to(z.device)
        )
        show_classes(network, z.clone)
    return z
