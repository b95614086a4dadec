"""The mathematics of ELF: the path from noise to data, the objectives and the sampler."""

from elf_lightning.flow.decoder_objective import DecoderObjective
from elf_lightning.flow.distillation import Distillation
from elf_lightning.flow.extra_loss import ExtraLoss
from elf_lightning.flow.objective import Objective
from elf_lightning.flow.sampler import Sampler

__all__ = ["DecoderObjective", "Distillation", "ExtraLoss", "Objective", "Sampler"]
