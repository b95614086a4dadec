"""What a student learns from in one round of distillation."""

from pathlib import Path

from lightning.pytorch.utilities import rank_zero_info

from elf_lightning.core.batch import Batch
from elf_lightning.core.family import Family
from elf_lightning.core.losses import Losses
from elf_lightning.core.network import TokenNetwork
from elf_lightning.core.rounds import Round, RoundData, Rounds
from elf_lightning.core.sampling import BaseSampler
from elf_lightning.data.loading import RowDataModule
from elf_lightning.tokenizer import Tokenizer
from elf_lightning.weights.model import Weights


class DistillationRound:
    """It is no `nn.Module`, so the teacher stays out of the student's weights.

    `carried_steps` are those of earlier rounds whose average goes on in this one, so that its warm-up does too.
    """

    def __init__(
        self, family: Family, method: Rounds, round: Round, teacher: Weights, folder: Path, carried_steps: int = 0
    ) -> None:
        self.family, self.method, self.round = family, method, round
        self.folder, self.carried_steps = folder, carried_steps
        self.teacher: TokenNetwork = teacher.network(family).eval().requires_grad_(False)
        #: What the student stores of it.
        self.record = {"steps": round.steps, "teacher": teacher.fingerprint} | round.record

    def prepare(self, student: TokenNetwork, data: RowDataModule, seed: int) -> None:
        self._data = RoundData(data.rows("train"), data.batch_size, seed, self.folder)
        self.method.adapt(self.family, student, seed)
        self.method.prepare(self.family, self.teacher, self.round, self._data)
        for name, value in self.round.measured.items():
            self.record["measured"] = self.round.measured
            rank_zero_info(f"Measured on the teacher: {name} {value:g}")

    def start(self, student: TokenNetwork, tokenizer: Tokenizer, sampler: BaseSampler) -> None:
        self.method.start(self.family, student, self.teacher, self._data, tokenizer, sampler)

    def losses(self, student: TokenNetwork, batch: Batch, seed: int, step: int) -> Losses:
        return self.method.losses(self.family, student, self.teacher, self.round, batch, seed, step)
