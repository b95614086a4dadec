"""ELF-CE: our variant of ELF for little data and short runs, which predicts tokens at every pass."""

from elf_lightning.families.elf_ce.family import ELFCEFamily

__all__ = ["ELFCEFamily"]
