import pytest
import torch

from elf_lightning.data.layout import Layout
from elf_lightning.flow import Objective
from elf_lightning.networks import Architecture, Network, T5Encoder
from tests.recorded import T5_SPECIAL, batch_of, error, recorded

ENCODER = T5Encoder()


@pytest.fixture
def network():
    network = Network(Architecture(1, 32, 2), 512, torch.arange(100))
    torch.nn.init.normal_(network.denoise_head.weight)
    return network


def pairs(*rows):
    return Layout(12, 5).batch(rows, range(len(rows)), range(len(rows)), T5_SPECIAL)


def test_the_encoder_matches_the_authors(network):
    values = recorded("encoder")
    assert error(ENCODER(network, batch_of(values), values["drop_source"]), values["x"]) < 1e-4


def test_a_source_embeds_the_same_with_any_target(network):
    x = ENCODER(network, pairs(([30, 31, 1], [40, 41, 1]), ([30, 31, 1], [50, 51, 52, 53, 1]), ([30, 31, 1], [])))
    assert error(x[1, :3], x[0, :3]) < 1e-5 and error(x[2, :3], x[0, :3]) < 1e-5
    assert error(x[1, 3:], x[0, 3:]) > 0.1


@pytest.mark.parametrize("denoise_share", [0.0, 1.0])
def test_a_dropped_source_cannot_reach_the_loss(network, denoise_share):
    def loss(source, dropped):
        objective, batch = Objective(denoise_share, 1.0, float(dropped)), pairs((source, [40, 41, 1]))
        draws = objective.draw(batch, 0, 512, torch.device("cpu"))
        return objective(network, ENCODER(network, batch, draws.drop_source), batch, draws).loss.item()

    assert loss([30, 31, 1], True) == loss([60, 70, 1], True)
    assert loss([30, 31, 1], False) != loss([60, 70, 1], False)
