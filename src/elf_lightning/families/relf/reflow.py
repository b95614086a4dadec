"""Reflow: ReLF trains on its own samples, each with the noise that it came from. That straightens its paths."""

from dataclasses import dataclass, replace
from typing import Any

from elf_lightning.core.batch import Batch
from elf_lightning.core.losses import Losses
from elf_lightning.core.rounds import Round, RoundData, Rounds
from elf_lightning.families.relf.network import ReLFNetwork
from elf_lightning.families.relf.objective import Draws, relf_losses
from elf_lightning.families.relf.pairs import TeacherPairs
from elf_lightning.runtime.errors import require, require_at_least, require_within


@dataclass(frozen=True)
class Reflow(Rounds[Any, ReLFNetwork]):
    """Each round learns from the result of the one before. The defaults are those of the authors' code.

    Args:
        rounds: The Euler steps of each student's default sampler. They name the rounds, and do not change the training.
        original_shares: For each round, the share of the original model's weights in its result. The rest is the
            student's raw weights. Where there are fewer rounds than shares, they take the last ones.
        pairs: How many noises the teacher turns into tokens in a round. It is rounded up to whole batches.
        teacher_steps: Its Euler steps for each.
    """

    learns_from_last_student = True

    max_epochs: int | None = None
    max_steps: int | None = 4000
    rounds: tuple[int, ...] = (16,)
    original_shares: tuple[float, ...] = (0.7, 0.55)
    pairs: int = 262_144
    teacher_steps: int = 128

    def __post_init__(self) -> None:
        super().__post_init__()
        count = len(self.rounds)
        require(count and len(set(self.rounds)) == count, "distill.rounds needs different step counts.")
        require(
            len(self.original_shares) >= count, f"distill.original_shares needs a share for each of {count} rounds."
        )
        require_at_least(1, rounds=min(self.rounds), pairs=self.pairs, teacher_steps=self.teacher_steps)
        for share in self.original_shares:
            require_within(0, 0.99, original_shares=share)

    def paper_name(self, teacher: str) -> str:
        return teacher + "+Reflow" * len(self.rounds)

    def plan(self, family: Any) -> list[Round]:
        plan, record = [], {"pairs": self.pairs, "teacher_steps": self.teacher_steps}
        for steps, share in zip(self.rounds, self.original_shares[-len(self.rounds) :], strict=True):
            sampler = {"steps": steps, "gamma": 0.0, "momentum": 0.0}
            plan.append(Round(steps, record | {"original_share": share}, {"sampler": sampler}, share))
        return plan

    def prepare(self, family: Any, teacher: ReLFNetwork, round: Round, data: RoundData) -> None:
        # In whole batches, a rank meets the same pairs again, and so makes only its own part of them.
        batches = -(-self.pairs // data.batch_size)
        count = data.batch_size * min(batches, self.max_steps or batches)
        family.pairs = TeacherPairs(teacher, self.teacher_steps, count, data, family.prompted, family.prompt_share)

    def losses(
        self, family: Any, student: ReLFNetwork, teacher: ReLFNetwork, round: Round, batch: Batch, seed: int, step: int
    ) -> Losses:
        if student.device.type == "meta":  # a plan counts a step there, which costs what one on real rows does
            return family.losses(student, batch, seed, step)
        batch, noise = family.pairs(batch.slot)
        draws = Draws.of(batch, seed, student, family.shape.dropout > 0)
        return relf_losses(student, batch, replace(draws, noise=noise))
