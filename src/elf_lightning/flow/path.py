"""The straight path from noise (t = 0) to data (t = 1)."""

import numpy as np
import torch
from torch import Tensor

NOISE_SCALE = 2.0
MIN_GAP = 0.05
TIME_MEAN, TIME_STD = -1.5, 0.8


def per_row(values: Tensor) -> Tensor:
    """(B,) to (B, 1, 1), to scale embeddings."""
    return values[:, None, None]


def gap(t: Tensor) -> Tensor:
    """The time left, 1 − t, kept away from zero because the velocity divides by it."""
    return (1 - t).clamp(min=MIN_GAP)


def interpolate(x: Tensor, noise: Tensor, t: Tensor) -> Tensor:
    """z = t·x + (1 − t)·2ε, with one t per row."""
    return torch.lerp(NOISE_SCALE * noise, x, per_row(t))


def pin(y: Tensor, source: Tensor, is_source: Tensor) -> Tensor:
    """`y` with the source's embeddings at the source's positions."""
    return torch.where(is_source[..., None], source, y)


def training_guidance(uniform: Tensor) -> Tensor:
    """The learned guidance ω, from 0.5 to 5."""
    return 1.5 * 4**uniform - 1


def logit_normal(rng: np.random.Generator, count: int, mean: float = TIME_MEAN, std: float = TIME_STD) -> np.ndarray:
    """`count` draws of σ(N(mean, std²))."""
    return 1 / (1 + np.exp(-rng.normal(mean, std, count)))


def shifted(times: Tensor, shift: float) -> Tensor:
    """A grid moved toward the noise. An even one of N steps becomes i / (s·N − (s − 1)·i)."""
    return times / (1 + (shift - 1) * (1 - times))


def logit_normal_grid(rng: np.random.Generator, steps: int) -> np.ndarray:
    """0, then `steps` − 1 sorted logit-normal times, then 1."""
    return np.concatenate([[0.0], np.sort(logit_normal(rng, steps - 1)), [1.0]])
