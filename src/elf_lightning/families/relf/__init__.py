"""ReLF: a flow over a fixed table of tokens, with no encoder (Rectified Language Flow, arXiv:2610.33811)."""

from elf_lightning.families.relf.family import ReLFFamily

__all__ = ["ReLFFamily"]
