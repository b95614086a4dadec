"""MDLM: masked diffusion (Sahoo et al., arXiv:2406.07524)."""

from elf_lightning.families.mdlm.family import MDLMFamily

__all__ = ["MDLMFamily"]
