"""FLM: a flow from Gaussian noise to one-hot tokens (Lee et al., arXiv:2602.16813)."""

from elf_lightning.families.flm.family import FLMFamily

__all__ = ["FLMFamily"]
