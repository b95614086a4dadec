"""The LightningModule with ELF's family."""

from typing import Any

from elf_lightning.families.elf import ELFFamily
from elf_lightning.networks import Architecture
from elf_lightning.settings.classes import parameters
from elf_lightning.training.module import LanguageModel


class ELF(LanguageModel):
    """An ELF model. It takes the arguments of `ELFFamily` and those of `LanguageModel`."""

    Family = ELFFamily

    def __init__(self, network: Architecture = Architecture(), **settings: Any) -> None:  # noqa: B008 (frozen)
        of_family = {name: settings.pop(name) for name in parameters(ELFFamily) if name in settings}
        super().__init__(ELFFamily(network, **of_family), **settings)
