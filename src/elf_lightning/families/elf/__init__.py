"""ELF: flow matching in the embedding space of a frozen encoder. It joins `flow` and `networks`."""

from elf_lightning.families.elf.family import ELFFamily

__all__ = ["ELFFamily"]
