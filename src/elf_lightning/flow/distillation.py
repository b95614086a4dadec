"""Progressive distillation: one student step learns to cover many of the teacher's."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from elf_lightning.core.batch import Batch, rows_where, to_device
from elf_lightning.flow.draws import Draws
from elf_lightning.flow.interface import DualModeNetwork
from elf_lightning.flow.objective import Objective, Regression
from elf_lightning.flow.path import interpolate, logit_normal_grid, per_row, pin
from elf_lightning.flow.sampler import Field, euler_move


class Distillation(Objective):
    """The objective of one round, as `elf distill` sets it up. Other settings are those of `Objective`.

    Args:
        teacher: The frozen network to imitate.
        steps: The number of steps N that the student learns to sample in.
        teacher_steps: The teacher's steps over the whole path, a multiple of `steps`.
    """

    def __init__(self, teacher: DualModeNetwork, steps: int, teacher_steps: int = 64, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.field = partial(Field, teacher)  # so that the teacher is not among this module's weights
        self.steps = steps
        self.rollout_steps = teacher_steps // steps

    def draw_times(self, rng: np.random.Generator) -> np.ndarray:
        """The teacher's grid from t to r = t + 1/N."""
        t = super().draw_times(rng) * (1 - 1 / self.steps)
        return t + logit_normal_grid(rng, self.rollout_steps) / self.steps

    def position_weights(self, batch: Batch) -> Tensor:
        """Every row counts the same, however long it is."""
        return batch.in_loss / batch.in_loss.sum(1, keepdim=True)

    @torch.no_grad()
    def regression(self, network: DualModeNetwork, x: Tensor, is_source: Tensor, draws: Draws) -> Regression:
        """target = z + (1 − t)/(r − t) · (z_r − z): the prediction from which one step lands where the teacher does."""
        times, guidance = to_device(draws.times, x.device), to_device(draws.guidance, x.device)
        t, r = times[:, 0], times[:, -1]
        z = pin(interpolate(x, draws.noise, t), x, is_source)
        c = x * is_source[..., None]
        rows = to_device(rows_where(draws.use_self_cond), x.device)
        if len(rows):
            c[rows] = self.field(x[rows], is_source[rows], guidance[rows])(z[rows], c[rows], t[rows])

        field = self.field(x, is_source, guidance)
        z_r, prediction = z, c
        for i in range(times.shape[1] - 1):
            prediction = field(z_r, prediction, times[:, i])
            z_r = z_r + euler_move(z_r, prediction, times[:, i], times[:, i + 1] - times[:, i])
        return Regression(z, c, z + per_row((1 - t) / (r - t)) * (z_r - z), torch.ones_like(t))
