"""FLM's two clocks. Both run from noise at 0 to data at 1.

A state is t·onehot + (1 − t)·noise. With many classes, its argmax turns from wrong to right within a narrow range of t.
The second clock τ rises evenly with the chance that it is right. The network is told τ, and times are spaced in τ.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor


@cache
def _table(classes: int) -> tuple[np.ndarray, np.ndarray]:
    """t and τ at 10,000 points, by Gauss-Hermite quadrature."""
    t = np.linspace(0, 1, 10_000)
    nodes, weights = np.polynomial.hermite.hermgauss(100)
    margins = torch.from_numpy(2**0.5 * nodes + (t / np.maximum(1 - t, 1e-12))[:, None])
    right = ((classes - 1) * torch.special.log_ndtr(margins)).exp().numpy() @ weights / np.pi**0.5
    return t, np.maximum.accumulate(np.clip((classes * right - 1) / (classes - 1) - 1e-10 * (1 - t), 0, 1))


def tau_of(t: Tensor, classes: int) -> Tensor:
    return torch.as_tensor(np.interp(t.numpy(), *_table(classes)))


def time_of(tau: Tensor, classes: int) -> Tensor:
    t = torch.as_tensor(np.interp(tau.numpy(), *_table(classes)[::-1]))
    return torch.where((tau <= 0) | (tau >= 1), tau.double(), t)
