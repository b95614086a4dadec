"""What a student learns from in one round of distillation."""

from dataclasses import dataclass

from elf_lightning.core.network import TokenNetwork
from elf_lightning.core.rounds import Round, Rounds
from elf_lightning.settings.mappings import Settings
from elf_lightning.weights.model import Weights


@dataclass(frozen=True)
class DistillationRound:
    """`carried_steps` are those of earlier rounds whose average goes on in this one, so that its warm-up does too."""

    method: Rounds
    round: Round
    teacher: Weights
    carried_steps: int = 0

    @property
    def record(self) -> Settings:
        """What the student stores of it."""
        return {"steps": self.round.steps, "teacher": self.teacher.fingerprint} | self.round.record


@dataclass(frozen=True)
class Teaching:
    """A lesson with its teacher's network. It is no `nn.Module`, so the teacher stays out of the student's weights."""

    lesson: DistillationRound
    teacher: TokenNetwork
