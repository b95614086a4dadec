"""Duo: uniform-state diffusion with a Gaussian curriculum (Sahoo et al., arXiv:2506.10892)."""

from elf_lightning.families.duo.family import DuoFamily

__all__ = ["DuoFamily"]
