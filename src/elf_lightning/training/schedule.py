"""The learning rate as a function of the step. It has no state, so a resume has none to restore."""

import math
from dataclasses import dataclass
from typing import Literal

from elf_lightning.runtime.errors import require_at_least, require_positive, require_within


@dataclass(frozen=True)
class Schedule:
    """A linear warm-up from zero, a constant rate, and an optional decay to zero.

    Args:
        warmup_epochs: Length of the warm-up.
        warmup_steps: Length of the warm-up in steps. Where set, it replaces `warmup_epochs`.
        decay_share: The last share of the run, over which the rate falls to zero. The paper has none.
        decay: Shape of that fall.
        max_operations: End the run after about this many operations, if its steps and epochs do not end it sooner.
    """

    warmup_epochs: float = 0.5
    warmup_steps: int | None = None
    decay_share: float = 0.0
    decay: Literal["linear", "cosine"] = "linear"
    max_operations: float | None = None

    def __post_init__(self) -> None:
        require_at_least(0, warmup_epochs=self.warmup_epochs, warmup_steps=self.warmup_steps)
        require_within(0, 1, decay_share=self.decay_share)
        require_positive(max_operations=self.max_operations)

    def factor(self, steps_done: int, total_steps: float, steps_per_epoch: int) -> float:
        """The share of the peak rate for the next step."""
        warmup = int(self.warmup_epochs * steps_per_epoch) if self.warmup_steps is None else self.warmup_steps
        rising = min(1.0, steps_done / warmup) if warmup else 1.0
        left = min(1.0, (total_steps - steps_done) / (self.decay_share * total_steps)) if self.decay_share else 1.0
        return rising * (left if self.decay == "linear" else (1 - math.cos(math.pi * left)) / 2)
