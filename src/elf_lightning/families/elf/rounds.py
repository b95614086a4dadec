"""Progressive distillation."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from elf_lightning.core.batch import Batch
from elf_lightning.core.losses import Losses
from elf_lightning.core.rounds import Round, RoundData, Rounds
from elf_lightning.families.elf.guides import Probe, RepetitionDirection
from elf_lightning.families.elf.mmd import MMD
from elf_lightning.flow import Distillation, Objective
from elf_lightning.networks import Network
from elf_lightning.runtime.errors import require, require_at_least
from elf_lightning.tokenizer import Tokenizer


@dataclass(frozen=True)
class ProgressiveDistillation(Rounds[Any, Network]):
    """Students of fewer and fewer steps, which all learn from the first teacher. The defaults are the paper's.

    Args:
        rounds: The students' step counts, in the order they are trained.
        teacher_steps: The teacher's steps over the whole path. Every round's count must divide it.
        gamma: The students' default sampler. Unset, it is the experiment's.
        guidance: The same.
    """

    paper_suffix: ClassVar[str] = "+PD"
    alternatives: ClassVar[tuple[type[Rounds], ...]] = (MMD, Probe, RepetitionDirection)

    rounds: list[int] = field(default_factory=lambda: [16, 8, 4, 2, 1])
    teacher_steps: int = 64
    gamma: float | None = None
    guidance: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.rounds and len(set(self.rounds)) == len(self.rounds), "distill.rounds needs different step counts."
        )
        require_at_least(1, rounds=min(self.rounds), teacher_steps=self.teacher_steps)
        for steps in self.rounds:
            require(
                self.teacher_steps % steps == 0,
                f"A round of {steps} steps does not divide distill.teacher_steps ({self.teacher_steps}).",
            )

    def plan(self, family: Any) -> list[Round]:
        require(type(family.objective) is Objective, "Distillation extends the standard model.objective only.")
        sampler = {name: value for name in ("gamma", "guidance") if (value := getattr(self, name)) is not None}
        record = {"teacher_steps": self.teacher_steps}
        return [Round(steps, record, {"sampler": sampler | {"steps": steps}}) for steps in self.rounds]

    def start(
        self, family: Any, student: Network, teacher: Network, data: RoundData, tokenizer: Tokenizer, sampler: Any
    ) -> None:
        require(
            not sampler.refines,
            f"A model with the rule {sampler.rule} follows no flow to distil. Use --config distill/mmd.",
        )

    def losses(
        self, family: Any, student: Network, teacher: Network, round: Round, batch: Batch, seed: int, step: int
    ) -> Losses:
        objective = Distillation(teacher, round.steps, self.teacher_steps, **family.objective.given_arguments())
        return family.losses_of(objective, student, batch, seed, training=True)
