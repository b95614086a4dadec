"""The two passes that give a model its guides."""

import json
from types import SimpleNamespace

import pytest
import torch

from elf_lightning import ElfError, Pipeline, Sampler
from elf_lightning.families.elf.guides import direction_of
from elf_lightning.flow.sampler import Field
from elf_lightning.networks.guides import ProbeGuided, hidden_after
from elf_lightning.weights.loader import load_weights
from tests.running import NO_SAMPLES, checkpoint, elf, fit
from tests.stages.test_mmd import command
from tests.training.ranks import on_two_ranks

pytestmark = pytest.mark.usefixtures("no_pictures")


@pytest.fixture(scope="module")
def guided(runs, tmp_path_factory):
    """An export with both guides."""
    folder = tmp_path_factory.mktemp("guided")
    elf(*command("probe", runs["text"], folder / "probe", *NO_SAMPLES))
    with pytest.MonkeyPatch.context() as patch:  # so small a model need not repeat itself
        patch.setattr("elf_lightning.families.elf.guides.repeated_4grams", lambda texts: len(str(texts)))
        elf(*command("repetition", folder / "probe", folder / "both", *NO_SAMPLES))
    elf("export", "--weights", folder / "both", "--output", folder / "export")
    return folder / "export"


def test_the_guides_are_exported_and_change_nothing_until_they_are_used(guided, runs):
    before, after = load_weights(runs["text"]).tensors, load_weights(guided).tensors
    assert all(torch.equal(after[name], tensor) for name, tensor in before.items())
    assert after["probe.down.weight"].any() and after["repetition_direction"].norm().item() == pytest.approx(1)
    plain, pipeline = Pipeline.from_pretrained(runs["text"]), Pipeline.from_pretrained(guided)
    texts = plain(num_samples=2)
    assert pipeline(num_samples=2) == texts
    for setting, value, config in ("probe_guidance", 9, "distill/probe"), ("repetition_guidance", 99, "repetition"):
        assert pipeline(num_samples=2, sampler={setting: value}) != texts
        with pytest.raises(ElfError, match=config):
            plain(sampler={setting: value})


@torch.no_grad()
def test_probe_guidance_follows_its_formula(guided):
    network, arguments = Pipeline.from_pretrained(guided).network, (*torch.randn(2, 2, 5, 512), *torch.rand(2, 2))
    strong, weak = network.denoise(*arguments), network.probe(hidden_after(network, 0, *arguments))
    torch.testing.assert_close(ProbeGuided(network, 2.5).denoise(*arguments), strong + 1.5 * (strong - weak))


def test_the_direction_leaves_only_what_is_fed_back_outside_the_source():
    conditions, one = [], torch.ones(1, 2, 1)
    network = SimpleNamespace(denoise=lambda z, c, *_: conditions.append(c.flatten().tolist()) or 3 * one)
    field = Field(network, one, torch.tensor([[True, False]]), torch.ones(1), direction=torch.ones(1))
    sampler = Sampler(2, gamma=0, repetition_guidance=2)
    steps = list(sampler.integrate(field, torch.tensor([[0, 0.5, 1]]), one, None))
    assert conditions == [[1, 0], [1, 1]] and [z[0, 1].item() for z, _ in steps] == [2.5, 3]


def test_the_direction_leads_from_the_least_repetitive_third_to_the_most():
    means = torch.tensor([[9.0, 9], [4, 4], [1, 0]])
    assert direction_of(torch.tensor([0.1, 0.5, 0.0]), means).tolist() == pytest.approx([0.6, 0.8])
    with pytest.warns(UserWarning, match="does nothing"):
        assert not direction_of(torch.zeros(3), means).any()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["probe", "repetition"])
def test_two_sharded_ranks_learn_the_same_guide_for_pairs(runs, method, monkeypatch):
    monkeypatch.setattr("elf_lightning.families.elf.guides.repeated_4grams", lambda texts: len(str(texts)))
    elf(*command(method, runs["pairs"], "one", *NO_SAMPLES))
    on_two_ranks(*command(method, runs["pairs"], "two", "--config", "hardware/fsdp", *NO_SAMPLES))
    torch.testing.assert_close(load_weights("two").tensors, load_weights("one").tensors)


def test_further_training_carries_the_guides_along(guided, jobs):
    run = fit("run", *jobs["text"], "--weights", guided, "--trainer.max_steps", 2, *NO_SAMPLES)
    before, after = load_weights(guided).tensors, load_weights(run).tensors
    same = {name for name in before if torch.equal(before[name], after[name])}
    assert {"probe.down.weight", "repetition_direction"} <= same and "denoise_head.weight" not in same
    assert "class_path" not in json.loads(checkpoint(run)["elf"])["settings"]["distill"]
