"""Writing from left to right on a GPU: few shapes, replayed passes, and the host's tokens."""

import pytest
import torch

from elf_lightning.core.passes import counting_passes
from elf_lightning.families.autoregressive import ARFamily
from elf_lightning.families.common.transformer import Shape
from elf_lightning.families.e2d2 import E2D2Family
from elf_lightning.families.e2d2.network import E2D2Shape
from elf_lightning.layers import graphs
from elf_lightning.layers.caching import KVCache
from elf_lightning.layers.compilation import accelerate
from tests.families import standins as s
from tests.imitated_gpu import imitated_gpu

LOCAL = {"width": 8, "heads": 1, "neighbours": 2, "restart_positions": True}
AR, E2D2 = ARFamily(Shape(2, **LOCAL)), E2D2Family(E2D2Shape(2, decoder_depth=1, **LOCAL))
SAMPLERS = {
    "drawn": (AR, AR.Sampler(nucleus=0.95)),
    "beams": (AR, AR.Sampler(0, beams=3)),
    "ancestral": (E2D2, E2D2.Sampler(steps=2)),
    "confidence": (E2D2, E2D2.Sampler(rule="confidence", steps=3, repetition_penalty=1.5)),
}


@torch.no_grad()
def tokens_and_passes(family, network, given, sampler):
    with counting_passes(network, len(given)) as counter:
        tokens = family.sample(network, given, sampler, s.rngs_of(given))
    return tokens.tolist(), counter.passes()


@pytest.mark.parametrize("name", SAMPLERS)
def test_replayed_passes_give_the_hosts_tokens_and_counts(name, monkeypatch):
    (family, sampler), shapes, run = SAMPLERS[name], set(), KVCache.run
    network, given = s.random_network(family), s.random_rows((*range(0, 9), *range(17, 28)), 28)
    network.unembedding.bias.data[1] -= 1
    expected = tokens_and_passes(family, network, given, sampler)

    def watched(self, h, places, mask, *recent):
        shapes.add((len(h), mask.shape[2]))
        return run(self, h, places, mask, *recent)

    monkeypatch.setattr(KVCache, "run", watched)
    monkeypatch.setattr(graphs, "compiled", lambda function: function)
    with imitated_gpu() as gpu:
        accelerate(network.to("cuda"), bf16=False, compile_blocks=True)
        assert tokens_and_passes(family, network, given, sampler) == expected
    assert "capture" in gpu.waits and len(set(expected[1])) > 3
    assert {rows for rows, _ in shapes} == {20, 16} and len(shapes) <= 4
