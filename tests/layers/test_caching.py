"""Neither packed rows nor the states of a cache are compiled more than once."""

import pytest
import torch

from elf_lightning.core.losses import total
from elf_lightning.layers.compilation import accelerate
from tests.families import standins as s
from tests.families.test_decoding import AR, SAMPLERS, tokens_and_passes

BATCHES = [s.random_rows(length=20), s.random_rows((2, 4, 3), 16), s.random_rows((4, 8), 30)]


@pytest.mark.parametrize("name", ["drawn", *(pytest.param(name, marks=pytest.mark.slow) for name in [*SAMPLERS][1:3])])
def test_one_graph_decodes_any_rows_and_lengths_and_one_a_single_row(name, compiles):
    family, sampler = SAMPLERS[name]
    network, batches = s.random_network(family), [*BATCHES, s.random_rows((4,), 11)]
    expected = [tokens_and_passes(family, network, given, sampler) for given in batches]
    accelerate(network, bf16=False, compile_blocks=True)
    with torch.inference_mode():  # as a plain Trainer has it
        assert [tokens_and_passes(family, network, given, sampler) for given in batches] == expected
    kinds = 1 if family is AR else 2  # of E2D2's blocks, only the encoder's have neighbours
    assert compiles["stats"]["unique_graphs"] == 2 * kinds and not compiles["graph_break"]


def test_packed_rows_of_any_size_take_one_graph_and_one_for_the_last_block(compiles):
    network = s.random_network(AR)
    expected = [total(AR.losses(network, batch, 0, 0))[0] for batch in BATCHES]
    accelerate(network, bf16=False, compile_blocks=True)
    torch.testing.assert_close([total(AR.losses(network, batch, 0, 0))[0] for batch in BATCHES], expected)
    assert compiles["stats"]["unique_graphs"] == 2 and not compiles["graph_break"]
