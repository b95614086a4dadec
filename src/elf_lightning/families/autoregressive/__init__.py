"""AR: the autoregressive baseline, which predicts each token from those before it."""

from elf_lightning.families.autoregressive.family import ARFamily

__all__ = ["ARFamily"]
