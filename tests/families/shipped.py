"""The families that ship, found by themselves so that a new one is covered, and small trained models of each."""

import re
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from elf_lightning import families, load_experiment
from elf_lightning.core.family import Family
from elf_lightning.core.losses import mean_loss
from elf_lightning.core.sampling import BaseSampler
from tests.running import ROOT


def _subclasses(parent):
    return [kind for child in parent.__subclasses__() for kind in (child, *_subclasses(child))]


families.import_all()
FAMILIES = {
    kind.__name__.removesuffix("Family"): kind
    for kind in _subclasses(Family)
    if kind.__module__.startswith(families.__name__) and hasattr(kind, "Sampler")
}
#: The others only pretrain an encoder.
WRITERS = [name for name, kind in FAMILIES.items() if kind.Sampler is not BaseSampler]
STORIES = ["Anna saw her dog.\nSo it ran.", "Tom saw his door.\nSo it shut."]


def config_for(name, folder="."):
    """A file that chooses this family. Where it has an embedder, that is a small table."""
    embedder = ", embedder: {class_path: GaussianTable, width: 16}" * ("embedder" in FAMILIES[name].defining)
    network = ", network: {depth: 1, width: 32, heads: 2}" * (name not in WRITERS)  # `smoke` has no part for these
    path = Path(folder, f"{name}.yaml")
    path.write_text(f"model: {{class_path: {name}{embedder}{network}}}\n")
    return str(path)


def write_examples(page, monkeypatch):
    """Put the files that a page of the docs shows into the current folder, and that on Python's path."""
    text = (ROOT / "docs" / page).read_text()
    for name, code in re.findall(r"^```\w+\n# (\S+)\n(.*?)^```", text, re.M | re.S):
        Path(name).write_text(code)
    monkeypatch.syspath_prepend(".")


@cache
def storyteller(name):
    """The pipeline of a model that has learned `STORIES`, and knows no other token."""
    with TemporaryDirectory() as folder:
        settings = {"data.train": STORIES * 40, "data.length": 12, "data.batch_size": 16}
        experiment = load_experiment("text", config_for(name, folder), "smoke", settings=settings)
    model = experiment.model
    model.bind_data(experiment.data, training=True)
    family, network, layout, tokenizer = model.family, model.network, model.layout, model.tokenizer
    if hasattr(family, "prompt_share"):
        family.prompt_share = 0.8
    rows = [([], [*ids, tokenizer.special.eos]) for ids in tokenizer.encode(STORIES)] * 16
    optimizer = model.configure_optimizers()
    for step in range(80):
        slots = range(32 * step, 32 * step + 32)
        mean_loss(family.losses(network, layout.batch(rows, slots, slots, tokenizer.special), 0, step)).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.pipeline()
