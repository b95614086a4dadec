"""Train, distil, evaluate and use ELF (Embedded Language Flows) text diffusion models, and their baselines."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from elf_lightning.runtime.errors import ElfError

if TYPE_CHECKING:
    from elf_lightning.callbacks.checkpoints import Checkpoints
    from elf_lightning.callbacks.ema import EMA
    from elf_lightning.callbacks.generation import Generation
    from elf_lightning.callbacks.progress import StepProgressBar
    from elf_lightning.callbacks.throughput import Throughput
    from elf_lightning.data.gsm8k import GSM8K
    from elf_lightning.data.instructions import InstructionDataModule
    from elf_lightning.data.modules import PairDataModule, TextDataModule
    from elf_lightning.data.paper import WMT14, OpenWebText, XSum
    from elf_lightning.data.sudoku import SudokuDataModule
    from elf_lightning.flow.sampler import Sampler
    from elf_lightning.inference.pipeline import Pipeline
    from elf_lightning.stages.experiment import load_experiment
    from elf_lightning.training.elf import ELF
    from elf_lightning.training.module import LanguageModel

__version__ = "0.3.0"
__all__ = [
    "ELF",
    "EMA",
    "GSM8K",
    "WMT14",
    "Checkpoints",
    "ElfError",
    "Generation",
    "InstructionDataModule",
    "LanguageModel",
    "OpenWebText",
    "PairDataModule",
    "Pipeline",
    "Sampler",
    "StepProgressBar",
    "SudokuDataModule",
    "TextDataModule",
    "Throughput",
    "XSum",
    "load_experiment",
]

# Imported on first use: Lightning takes three times as long as torch, and `Pipeline` and `elf score` do without it.
_HOMES = {
    "callbacks.checkpoints": ["Checkpoints"],
    "callbacks.ema": ["EMA"],
    "callbacks.generation": ["Generation"],
    "callbacks.progress": ["StepProgressBar"],
    "callbacks.throughput": ["Throughput"],
    "data.gsm8k": ["GSM8K"],
    "data.instructions": ["InstructionDataModule"],
    "data.modules": ["PairDataModule", "TextDataModule"],
    "data.paper": ["OpenWebText", "WMT14", "XSum"],
    "data.sudoku": ["SudokuDataModule"],
    "training.elf": ["ELF"],
    "flow.sampler": ["Sampler"],
    "inference.pipeline": ["Pipeline"],
    "stages.experiment": ["load_experiment"],
    "training.module": ["LanguageModel"],
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
