"""What SDTT and DCD share: rounds that halve the steps, and a KL loss against the student of the round before."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from elf_lightning.core.rounds import FamilyT, NetworkT, Round, Rounds
from elf_lightning.layers.chunked import chunked_loss
from elf_lightning.runtime.errors import require, require_at_least


@dataclass(frozen=True)
class HalvingRounds(Rounds[FamilyT, NetworkT]):
    """Each round learns from the one before, and goes on with its optimizer.

    Args:
        rounds: The sampling steps of each round's student, falling.
    """

    learns_from_last_student = True
    carries_optimizer = True

    max_epochs: int | None = None
    max_steps: int | None = 10_000
    rounds: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        falling = self.rounds and all(more > fewer for more, fewer in pairwise(self.rounds))
        require(falling, f"distill.rounds must list falling numbers of steps, not {list(self.rounds)}.")
        for steps in self.rounds:
            require_at_least(1, steps=steps)

    def rounds_with(self, record: dict[str, Any], sampler: dict[str, Any]) -> list[Round]:
        return [Round(steps, record, {"sampler": sampler | {"steps": steps}}) for steps in self.rounds]


def reverse_kl(head: nn.Linear, features: Tensor, teacher_head: nn.Linear, teacher_features: Tensor) -> Tensor:
    """KL(student ‖ teacher), summed over the positions of two (N, width) features."""

    def divergence(logits: Tensor, part: slice) -> Tensor:
        target = teacher_head(teacher_features[part]).detach().log_softmax(-1)
        log_p = logits.log_softmax(-1)
        return (log_p.exp() * (log_p - target)).sum()

    return chunked_loss(head, features, divergence)
