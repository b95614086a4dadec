"""The figures of the training steps, and the watch for steps that are not finite."""

import math
from typing import NamedTuple

import torch
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor

from elf_lightning.core.losses import Losses, means
from elf_lightning.runtime.errors import require

_MOST_SKIPPED_STEPS = 10


class Step(NamedTuple):
    number: int
    losses: Losses
    gradient_norm: Tensor
    lr: float


class StepWatch:
    """Keeps the steps' figures on the device until they are asked for, since reading them makes the host wait."""

    def __init__(self) -> None:
        self._unread: list[Step] = []
        self._figures: dict[str, float] = {}
        self._skipped_in_a_row = 0

    def add(self, step: Step) -> None:
        self._unread.append(step)

    def latest(self) -> dict[str, float]:
        """The latest step's figures."""
        if steps := self._unread:
            self._unread, norms = [], torch.stack([step.gradient_norm for step in steps]).tolist()
            self._figures = means(steps[-1].losses) | {"gradient_norm": norms[-1], "lr": steps[-1].lr}
            for step, norm in zip(steps, norms, strict=True):
                self._skipped_in_a_row = 0 if math.isfinite(norm) else self._skipped_in_a_row + 1
                if self._skipped_in_a_row:
                    rank_zero_warn(f"Step {step.number} was skipped: its loss or gradient is not finite.")
        return self._figures

    @property
    def last_was_skipped(self) -> bool:
        self.latest()
        return self._skipped_in_a_row > 0

    def require_progress(self, step: int, total_steps: float) -> None:
        require(
            self._skipped_in_a_row < min(_MOST_SKIPPED_STEPS, total_steps),
            f"Stopped: the loss or gradient was not finite in {self._skipped_in_a_row} steps in a row, up to step "
            f"{step}. None of them reached the weights. Resume from an earlier checkpoint at a lower rate.",
        )
