"""E2D2: block diffusion with an encoder and a decoder (Arriola et al., arXiv:2510.22852)."""

from elf_lightning.families.e2d2.family import E2D2Family

__all__ = ["E2D2Family"]
