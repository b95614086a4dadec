"""Momentum guidance (arXiv:2602.20360): a step leans away from the average of the velocities before it."""

import torch
from torch import Tensor

#: The share of the average that a step of mean length keeps.
_DECAY = 0.8


def with_momentum(
    velocity: Tensor, average: Tensor | None, strength: float, step_length: Tensor | float
) -> tuple[Tensor, Tensor]:
    """v + strength·(v − m), and the next step's average m. The first step has none.

    `step_length` is N·(t′ − t), which is 1 on an even grid of N steps.
    """
    if average is None:
        return velocity, velocity
    return velocity + strength * (velocity - average), torch.lerp(velocity, average, _DECAY**step_length)
