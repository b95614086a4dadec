"""Restarted positions and mixing of neighbours, in every family over tokens."""

from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F

from elf_lightning.core.losses import total
from elf_lightning.families.autoregressive import ARFamily
from elf_lightning.families.common.transformer import Shape, TimedShape
from elf_lightning.families.duo import DuoFamily
from elf_lightning.families.e2d2 import E2D2Family
from elf_lightning.families.e2d2.network import E2D2Shape, attention_masks
from elf_lightning.families.e2d2.objective import block_numbers
from elf_lightning.families.e2d2.sampler import Reader
from elf_lightning.families.flm import FLMFamily
from elf_lightning.families.mdlm import MDLMFamily
from elf_lightning.layers.blocks import Block, Stack
from elf_lightning.layers.locality import Locality, Neighbours
from elf_lightning.layers.positions import Packing, Positions
from elf_lightning.settings.command import Command
from elf_lightning.settings.migrations import migrated
from elf_lightning.settings.recipe import Recipe
from tests.families import standins as s

LOCAL = {"width": 16, "heads": 2, "neighbours": 2, "restart_positions": True}
FAMILIES = {
    "ar": ARFamily(Shape(2, **LOCAL)),
    "mdlm": MDLMFamily(Shape(2, **LOCAL)),
    "duo": DuoFamily(TimedShape(2, **LOCAL)),
    "flm": FLMFamily(TimedShape(2, **LOCAL)),
    "e2d2": E2D2Family(E2D2Shape(4, **LOCAL)),
}


def measured_network(family, spacing=0.7):
    network = s.random_network(family)
    for stack in network.modules():
        if isinstance(stack, Stack):
            stack.source_spacing.fill_(spacing)
    return network


def test_a_target_counts_from_zero_and_its_source_is_spaced():
    stack, is_source = Stack().with_locality(Locality(restart_positions=True)), torch.arange(6)[None] < 4
    assert stack.places(is_source).tolist() == [[0, 1, 2, 3, 4, 5]]  # as for the prompts of a model of text
    stack.source_spacing.fill_(0.5)
    assert stack.places(is_source).tolist() == [[0, 0.5, 1, 1.5, 0, 1]]


@pytest.mark.parametrize("causal", [False, True])
def test_neighbours_are_a_depthwise_convolution_also_of_packed_rows(causal):
    layer, h = Neighbours(4, 2, causal), torch.randn(2, 6, 4)
    layer.taps.data.normal_()
    packing = Packing.of(torch.arange(6) < torch.tensor([[6], [3]]), h.device)
    normed = F.pad((F.rms_norm(h, [4], eps=1e-6) * packing.is_used[..., None]).mT, (2, 0 if causal else 2))
    expected = F.conv1d(normed, layer.taps[0].T[:, None], groups=4).mT
    s.close(layer(packing.pack(h), Positions(torch.empty(0), packing), None), packing.pack(expected))


def test_packed_rows_give_what_each_gives_alone():
    stack, h = Stack(Block(16, 2) for _ in range(2)), torch.randn(2, 6, 16)
    packing = Packing.of(torch.arange(6) < torch.tensor([[6], [3]]), h.device)
    positions = Positions.at(packing.places % 6, 8, packing)
    s.close(
        stack(packing.pack(h), positions, packing.is_used[:, None]), torch.cat([stack(h[:1])[0], stack(h[1:, :3])[0]])
    )


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_uses_both_and_keeps_its_rows_apart(name):
    family, batch = FAMILIES[name], s.random_rows()
    network = measured_network(family)
    loss = total(family.losses(network, batch, 0, 0))[0]
    loss.backward()
    assert all(layer.taps.grad.any() for layer in network.modules() if isinstance(layer, Neighbours))
    assert total(family.losses(measured_network(family, 2.0), batch, 0, 0))[0] != loss
    s.close(sum(total(family.losses(network, row, 0, 0))[0] for row in batch.split(1)), loss.detach())
    sampler = family.Sampler() if name == "ar" else family.Sampler(steps=3)
    with torch.no_grad():
        together = family.sample(network, batch, sampler, s.rngs_of(batch))
        alone = [family.sample(network, row, sampler, s.rngs_of(row)) for row in batch.split(1)]
    assert torch.equal(together, torch.cat(alone))


@pytest.mark.parametrize("beams", [1, 3])
@torch.no_grad()
def test_ar_writes_with_its_cache_what_it_predicts_without(beams):
    family, batch = FAMILIES["ar"], s.random_rows()
    network = measured_network(family)

    def log_p(tokens):
        return network.unembedding(network(network.shifted(tokens), batch.is_source)).log_softmax(-1)

    tokens = family.sample(network, batch, family.Sampler(temperature=0, beams=beams), s.rngs_of(batch))
    is_eos = (tokens == network.special.eos) & ~batch.is_source
    written = ~batch.is_source & (is_eos.cumsum(1) - is_eos.long() == 0)
    ranks = (log_p(tokens) > log_p(tokens).gather(2, tokens[..., None])).sum(-1)
    assert written.sum() > 15 and ranks[written].max() < beams + (beams > 1)
    later = replace(batch, tokens=tokens.index_fill(1, torch.tensor([9]), 5))
    assert torch.equal(log_p(tokens)[:, :10], log_p(later.tokens)[:, :10])


@torch.no_grad()
def test_e2d2_reads_with_its_caches_what_it_trains_on():
    network, batch = measured_network(FAMILIES["e2d2"]), s.random_rows(sources=(3, 5))
    x, start, masked = batch.tokens, batch.is_source.sum(1), torch.full((2, 14), 13)
    masks = attention_masks(block_numbers(batch.is_source, 4, from_target=True), batch.is_source)
    reader, first = Reader(network, x, start), start[:, None] + torch.arange(4)
    reader.encode(x.gather(1, first), first, start + 4)
    expected = network(x, masked, *masks, batch.is_source)[torch.arange(2)[:, None], first + 4]
    s.close(reader.decode(masked[:, :4], first + 4, start + 8), expected)


def test_a_run_from_before_these_settings_goes_on_without_them():
    settings = {"model": {"class_path": "AR", "network": {"depth": 3}}, "trainer": {"max_steps": 640}}
    earlier = Command(**migrated({"family": "AR", "settings": settings}, 2)["command"])
    configs = ["pairs", "baselines/ar", "tiny"]
    new, resumed = Recipe(configs), Recipe(configs, earlier=earlier, resumes=True)
    assert new.compose(ARFamily)["model"]["network"]["neighbours"] == 2
    assert Shape(**resumed.compose(ARFamily)["model"]["network"]) == Shape(3, 192, 4)
    assert [recipe.compose(ARFamily)["trainer"]["max_steps"] for recipe in (new, resumed)] == [560, 640]
