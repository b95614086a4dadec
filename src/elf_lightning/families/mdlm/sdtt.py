"""SDTT, self-distillation through time: a student learns in one step what its teacher predicts in two."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from elf_lightning.core.batch import Batch, to_device
from elf_lightning.core.losses import Losses
from elf_lightning.core.rounds import Round
from elf_lightning.families.common.categorical import TokenSampler, draw_classes, uniform_rows
from elf_lightning.families.common.consistency import HalvingRounds, reverse_kl
from elf_lightning.families.common.rows import END, at, even_uniforms, filled, training_rngs
from elf_lightning.families.common.transformer import MaskedTransformer
from elf_lightning.families.mdlm.objective import masked_classes, masks_at


@dataclass(frozen=True)
class SDTT(HalvingRounds[Any, MaskedTransformer]):
    """MDLM's distillation.

    Args:
        rounds: The sampling steps of each round's student, falling.
        time_rule: The time that the teacher steps from. `released` is the authors' code, which overstates it and so
            reveals too few tokens. `corrected` is the time of the row itself.
    """

    paper_suffix = "+SDTT"

    rounds: tuple[int, ...] = (512, 256, 128, 64, 32, 16, 8)
    time_rule: Literal["released", "corrected"] = "released"

    def plan(self, family: Any) -> list[Round]:
        sampler = {"rule": "ancestral", "block_size": 0, "threshold": 1.0, "repetition_penalty": 1.0}
        return self.rounds_with({"time_rule": self.time_rule}, sampler)

    @staticmethod
    def delta(round: Round) -> float:
        """The teacher's step, which is half of the student's."""
        return (1 - END) / (2 * round.steps)

    def reveal_chance(self, t: Tensor, delta: float) -> Tensor:
        """Of a masked position, in the teacher's step."""
        start = (t + (1 - t) * (t - 2 * delta)).clamp(min=END) if self.time_rule == "released" else t
        return (delta / start).clamp(max=1)

    def losses(
        self,
        family: Any,
        student: MaskedTransformer,
        teacher: MaskedTransformer,
        round: Round,
        batch: Batch,
        seed: int,
        step: int,
    ) -> Losses:
        batch = filled(batch, student.special.eos)
        t = END + (1 - END) * even_uniforms(batch.slot, seed)[0]
        masking, revealing, drawing = uniform_rows(training_rngs(batch, seed), 3, batch.tokens.shape[1]).unbind(1)
        masked = masks_at(t, batch, masking)
        revealed = masked & (revealing < self.reveal_chance(t, self.delta(round))[:, None])
        return {"distillation_loss": sdtt_loss(student, teacher, batch, masked, revealed, drawing)}


def sdtt_loss(
    student: MaskedTransformer,
    teacher: MaskedTransformer,
    batch: Batch,
    masked: Tensor,
    revealed: Tensor,
    uniform: Tensor,
) -> tuple[Tensor, Tensor]:
    """A masked position's target is the teacher's prediction at the step that reveals it, or else after that step."""
    z, is_source = masked_classes(student, batch, masked), batch.is_source
    with torch.no_grad():
        before, stepped, is_revealed = teacher(z, is_source=is_source), z, to_device(revealed, z.device)
        if revealed.any():
            drawn = draw_classes(teacher.unembedding, at(before, revealed), TokenSampler(), uniform[revealed])
            stepped = z.masked_scatter(is_revealed, drawn)
        after = teacher(stepped, is_source=is_source)
        target = at(torch.where(is_revealed[..., None], before, after), masked)
    loss = reverse_kl(student.unembedding, at(student(z, is_source=is_source), masked), teacher.unembedding, target)
    return loss, to_device(masked.sum() + 1e-12, z.device)  # with no mask at all, the mean is 0 and not 0/0
