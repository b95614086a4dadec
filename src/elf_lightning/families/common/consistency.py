"""What SDTT and DCD share: rounds that halve the steps, and a KL loss against the student of the round before."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from torch import Tensor

from elf_lightning.core.rounds import FamilyT, NetworkT, Round, Rounds
from elf_lightning.layers.unembedding import Unembedding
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


def reverse_kl(head: Unembedding, features: Tensor, teacher_head: Unembedding, teacher_features: Tensor) -> Tensor:
    """KL(student ‖ teacher), summed over the positions of two (N, width) features."""
    return head.chunked_loss(features, _divergence, lambda part: [teacher_head.target_logits(teacher_features[part])])


def _divergence(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    log_p = logits.log_softmax(-1)
    return (log_p.exp() * (log_p - teacher_logits.float().log_softmax(-1))).sum(-1)
