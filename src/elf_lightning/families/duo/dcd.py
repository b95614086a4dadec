"""DCD, discrete consistency distillation: a student predicts what its teacher does from a slightly cleaner row."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from elf_lightning.core.batch import Batch, to_device
from elf_lightning.core.losses import Losses
from elf_lightning.core.rounds import Round
from elf_lightning.families.common.categorical import uniform_rows
from elf_lightning.families.common.consistency import HalvingRounds, reverse_kl
from elf_lightning.families.common.rows import at, count_of, even_uniforms, filled, training_rngs, training_time
from elf_lightning.families.duo.gaussian import DCD_WINDOW, agreement, intact_at, level_at, window_for, wrong_classes
from elf_lightning.families.duo.network import DuoNetwork
from elf_lightning.families.duo.objective import predict


@dataclass(frozen=True)
class DCD(HalvingRounds[Any, DuoNetwork]):
    """Duo's distillation.

    Args:
        rounds: The sampling steps of each round's student, falling. The teacher's row is one such step cleaner.
    """

    paper_suffix = "+DCD"

    rounds: tuple[int, ...] = (512, 256, 128, 64, 32)

    def plan(self, family: Any) -> list[Round]:
        return self.rounds_with({}, {})

    @staticmethod
    def delta(round: Round) -> float:
        return 1 / round.steps

    def losses(
        self, family: Any, student: DuoNetwork, teacher: DuoNetwork, round: Round, batch: Batch, seed: int, step: int
    ) -> Losses:
        batch, classes = filled(family.prompted(batch, seed), student.special.eos), student.classes
        staying, naming = uniform_rows(training_rngs(batch, seed), 2, batch.tokens.shape[1]).unbind(1)
        x = student.classes_of(batch)
        wrong = wrong_classes(x, to_device(naming.float(), x.device), classes)
        start = training_time(even_uniforms(batch.slot, seed)[0])
        loss = dcd_loss(
            student, teacher, batch, start, self.delta(round), window_for(DCD_WINDOW, classes), staying, wrong
        )
        return {"distillation_loss": (loss, count_of(batch.in_loss, x.device))}


def dcd_loss(
    student: DuoNetwork,
    teacher: DuoNetwork,
    batch: Batch,
    start: Tensor,
    delta: float,
    window: tuple[float, float],
    uniform: Tensor,
    wrong: Tensor,
) -> Tensor:
    """Under one Gaussian noise, a position is clean up to some level and one `wrong` class above it.

    So one uniform says where it turns, and no noise of the vocabulary's width is drawn.
    """
    x, t = student.classes_of(batch), (start + delta).clamp(max=1)

    def features(network: DuoNetwork, time: Tensor) -> Tensor:
        level = level_at(time, window)
        is_clean = (uniform < agreement(level, network.classes)[:, None]) | batch.is_source
        embedded = network.embed(torch.where(to_device(is_clean, x.device), x, wrong))
        return at(predict(network, embedded, intact_at(level, network.classes), batch.is_source), batch.in_loss)

    with torch.no_grad():
        target = features(teacher, t - delta)
    return reverse_kl(student.unembedding, features(student, t), teacher.unembedding, target)
