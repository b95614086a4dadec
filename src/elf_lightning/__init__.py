"""Train, distil, evaluate and use ELF (Embedded Language Flows) text diffusion models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from elf_lightning.errors import ElfError

if TYPE_CHECKING:
    from elf_lightning.flow.sampler import Sampler
    from elf_lightning.pipeline import Pipeline

__version__ = "0.1.0"
__all__ = ["ElfError", "Pipeline", "Sampler"]

# Imported on first use, so that `elf --help` does not wait for torch.
_HOMES = {"Pipeline": "elf_lightning.pipeline", "Sampler": "elf_lightning.flow.sampler"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
