"""Models from a stand-in for the hub, which then stops answering."""

import shutil

import pytest

from elf_lightning import ElfError
from elf_lightning.evaluation.metrics.judge import Judge
from elf_lightning.networks import T5Encoder
from elf_lightning.tokenizer import Tokenizer
from elf_lightning.weights.loader import load_weights
from tests.data.stand_in import serving
from tests.running import ROOT

LOADERS = {
    "weights": lambda name: load_weights(name).tokenizer.fingerprint,
    "tokenizer": lambda name: Tokenizer.load(name).fingerprint,
    "encoder": lambda name: T5Encoder(name).pretrained.model.get_input_embeddings().weight.sum(),
    "judge": lambda name: Judge(name).score(["a dog"])[0].nll,
}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    yield from serving(monkeypatch, tmp_path)


@pytest.mark.parametrize("kind", LOADERS)
def test_the_cached_copy_serves_when_the_hub_does_not_answer(hub, files, kind):
    export = ROOT / "tests/weights/stored/format-2/export"
    shutil.copytree(export if kind == "weights" else files / "judge", "hub/me/model")
    load = LOADERS[kind]
    right = load("me/model")
    hub.fall_silent("/api/" if kind == "weights" else "")  # for the weights, it answers only at first
    assert load("me/model") == right and not hub.waited_without_end
    with pytest.raises(ElfError, match=r"out of reach, and its cache has no copy\. timed out"):
        load("me/other")
