"""The Gaussian view of Duo's corruption: a token is the argmax of its one-hot plus noise at the level γ."""

from functools import cache

import torch
from torch import Tensor

#: The published windows of levels are for GPT-2's vocabulary.
PUBLISHED_CLASSES = 50257
CURRICULUM_WINDOW, DCD_WINDOW = (-3.55, -1.85), (-4.0, -1.0)


def agreement(level: Tensor, classes: int) -> Tensor:
    """The chance that the argmax is the clean token: ∫ φ(v)·Φ(v + e^(−γ/2))^(V − 1) dv."""
    v = torch.linspace(-10, 10, 2001, dtype=torch.float64)
    log_others_below = (classes - 1) * torch.special.log_ndtr(v + (-level.double() / 2).exp()[..., None])
    return (log_others_below - v**2 / 2).exp().sum(-1) * 0.01 / (2 * torch.pi) ** 0.5


def intact_at(level: Tensor, classes: int) -> Tensor:
    """ᾱ(γ): the α at which Duo's own corruption has the same distribution."""
    return (classes * agreement(level, classes) - 1) / (classes - 1)


@cache
def window_for(published: tuple[float, float], classes: int) -> tuple[float, float]:
    """The levels that have the published window's ᾱ under this many classes, by bisection."""
    wanted = intact_at(torch.tensor(published, dtype=torch.float64), PUBLISHED_CLASSES)
    low, high = torch.full_like(wanted, -20), torch.full_like(wanted, 20)
    for _ in range(40):
        middle = (low + high) / 2
        too_clean = intact_at(middle, classes) > wanted
        low, high = torch.where(too_clean, middle, low), torch.where(too_clean, high, middle)
    return low[0].item(), low[1].item()


def level_at(t: Tensor, window: tuple[float, float]) -> Tensor:
    return window[0] + t * (window[1] - window[0])


def wrong_classes(x: Tensor, uniform: Tensor, classes: int) -> Tensor:
    """Drawn evenly from all classes but `x`."""
    return (x + 1 + (uniform * (classes - 1)).long()) % classes


def largest_normals(uniform: Tensor, count: int) -> Tensor:
    """The k largest of `count` standard normals, falling, from (…, k) uniforms."""
    remaining = count - torch.arange(uniform.shape[-1])
    log_quantiles = (uniform.clamp(min=1e-300).log() / remaining).cumsum(-1)
    return -torch.special.ndtri(-log_quantiles.expm1().clamp(min=-1 + 1e-16))
