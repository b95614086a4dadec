import copy
import gc
import pickle
import weakref
from dataclasses import replace

import pytest
import torch

from elf_lightning.layers.compilation import accelerate
from elf_lightning.layers.linear import use_fast_products
from elf_lightning.networks import Architecture, Network
from tests.families.shipped import storyteller


def new_network():
    return Network(Architecture(1, 16, 2, 8), 8, torch.arange(5))


def test_an_evaluations_copy_of_the_weights_is_freed_at_once():
    accelerate(network := new_network(), False, False, checkpoint_activations=True)
    weights = [weakref.ref(weight) for weight in network.parameters()]
    gc.disable()
    try:
        del network
        assert not any(weight() is not None for weight in weights)
    finally:
        gc.enable()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda network: pickle.loads(pickle.dumps(network))])
def test_a_copy_runs_on_its_own_weights(duplicate):
    accelerate(network := new_network(), False, False)
    network.encoder = torch.nn.Linear(2, 2)
    use_fast_products(network.encoder)
    other, z, t = duplicate(network), torch.randn(2, 3, 8), torch.ones(2)
    (other.denoise(z, z, t, t).sum() + other.encoder(t).sum()).backward()
    assert other.blocks[0].mlp.up.weight.grad is not None and other.encoder.weight.grad is not None
    assert all(weight.grad is None for weight in network.parameters())


@pytest.mark.parametrize("prompt", [None, "Anna saw"])
def test_elfs_sampling_step_is_one_graph_for_any_rows_and_steps(prompt, compiles):
    def samples(pipeline, count, steps):
        settings = {"steps": steps, "source_guidance": 2.0 if prompt else 1.0}
        (batch,) = pipeline.stream(prompt, sampler=settings, num_samples=count, heal=False)
        return [(sample.tokens, sample.passes) for sample in batch]

    plain = storyteller("ELF")
    fused = replace(plain, network=copy.deepcopy(plain.network)).to("cpu", compile=True)
    for count, steps in (3, 4), (5, 2):
        assert samples(fused, count, steps) == samples(plain, count, steps)
    # The step, and the decoding pass's inputs and blocks.
    assert compiles["stats"]["unique_graphs"] == 3 and not compiles["graph_break"]
    assert compiles["stats"]["graph_runs"] == (4 + 2) + (2 + 2)
