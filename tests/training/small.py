"""The smallest model and data that a plain Trainer can train."""

import torch
from lightning.pytorch import Trainer

from elf_lightning import ELF, PairDataModule, Sampler
from elf_lightning.networks import Architecture, GaussianTable
from elf_lightning.training.schedule import Schedule

#: The flags that spare a run the encoder.
TABLE = ["--model.embedder", "GaussianTable", "--model.embedder.width", 16]
WORDS = ["dog", "cat", "man", "house", "tree"]
PAIRS = [{"source": f"{a} und {b}", "target": f"{a} and {b}" + " too" * len(b)} for a in WORDS for b in WORDS]


def new_model(depth=1, **settings):
    usual = {"vocabulary": "corpus", "sampler": Sampler(steps=2), "schedule": Schedule(warmup_steps=1)}
    return ELF(Architecture(depth, 16, 2, 8), embedder=GaussianTable(16), **usual | settings)


def new_data(batch_size=5):
    """An epoch has 4 steps."""
    return PairDataModule(train=PAIRS[:20], validation=PAIRS[20:], length=16, source_length=6, batch_size=batch_size)


def trainer(*callbacks, **options):
    usual = {"accelerator": "cpu", "logger": False, "enable_model_summary": False}
    return Trainer(callbacks=list(callbacks), **usual | options)


def same_weights(one, other):
    return all(torch.equal(tensor, other[name]) for name, tensor in one.items())
