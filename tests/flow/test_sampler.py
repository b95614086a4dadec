import math
from dataclasses import dataclass

import pytest
import torch

from elf_lightning import ElfError, Sampler
from elf_lightning.core.randomness import Purpose, row_rng
from elf_lightning.flow.path import gap
from elf_lightning.flow.sampler import Field, Interval, State
from tests.families.shipped import write_examples
from tests.recorded import error, recorded, reference_pipeline

CASES = {"text_ode": (0, 3, 1), "text_sde": (1.5, 3, 1), "pairs_ode": (0, 1, 2), "pairs_sde": (1.5, 2, 2)}


@pytest.mark.parametrize("case", CASES)
@torch.no_grad()
def test_checkpoint_7_through_the_public_loader_gives_the_authors_samples(case):
    values, network, (gamma, omega, w) = recorded("sampling"), reference_pipeline().network, CASES[case]
    guidance = torch.full((3,), float(omega))
    field = Field(network, values["source"], values["is_source"] & case.startswith("pairs"), guidance, w)
    fresh = iter(values["step_noise"])
    *_, (z, _) = Sampler(6, gamma).integrate(
        field, values["times"].repeat(3, 1), values["initial_noise"], fresh.__next__
    )
    assert error(z, values[f"{case}/z"]) < 1e-4
    assert torch.equal(network.decode(z, guidance), values[f"{case}/tokens"])


class Constant:
    def __init__(self):
        self.calls = []

    def denoise(self, z, c, t, guidance):
        self.calls.append((z, t))
        return torch.full_like(z, 3.0)


def test_the_two_rules_follow_their_formulas():
    network, one = Constant(), torch.ones(1, 1, 1)
    field = Field(network, one, torch.zeros(1, 1, dtype=torch.bool), torch.ones(1))
    arguments = field, State(one, one), Interval(torch.tensor([0.5]), torch.tensor([0.75]), 0, False, lambda: -one)
    # α = 0.5, so z_back = 0.5 − 1 at t_back = 0.25.
    assert Sampler(gamma=2).step(*arguments).z.item() == pytest.approx(-0.5 + 0.5 * 3.5 / 0.75)
    assert Sampler(gamma=2, rule="printed").step(*arguments).z.item() == pytest.approx(1 + 0.25 * 2 / 0.5)
    assert [(z.item(), t.item()) for z, t in network.calls] == [(-0.5, 0.25)] * 2


class Decay:
    """Its velocity is −z, so the path ends at 1/e of its start."""

    def denoise(self, z, c, t, guidance):
        return z - z * gap(t)[:, None, None]


def test_the_docs_heun_is_of_second_order(monkeypatch):
    write_examples("models.md", monkeypatch)
    from heun import Heun

    field = Field(Decay(), torch.ones(()), torch.zeros(1, 1, dtype=torch.bool), torch.ones(1))

    def miss(sampler, steps):
        *_, (z, _) = sampler.integrate(field, torch.linspace(0, 1, steps + 1)[None], torch.full((1, 1, 1), 0.5), None)
        return abs(z.item() - math.exp(-1))

    assert miss(Heun(), 32) / miss(Heun(), 64) == pytest.approx(4, rel=0.1)
    assert miss(Sampler(gamma=0), 32) / miss(Sampler(gamma=0), 64) == pytest.approx(2, rel=0.1)


def test_a_step_may_carry_a_state_of_its_own_and_knows_its_place():
    @dataclass(frozen=True)
    class WithHistory(State):
        history: tuple

    class Recording(Sampler):
        def step(self, field, state, interval):
            histories.append((*getattr(state, "history", ()), (interval.number, interval.is_last, interval.t.item())))
            return WithHistory(state.z, state.prediction, histories[-1])

    histories, one = [], torch.ones(1, 1, 1)
    field = Field(Constant(), one, torch.zeros(1, 1, dtype=torch.bool), torch.ones(1))
    list(Recording().integrate(field, torch.tensor([[0, 0.25, 1]]), one, None))
    assert histories[-1] == ((0, False, 0), (1, True, 0.25))


def test_source_guidance_is_one_batch_of_twice_the_rows():
    network, z = Constant(), torch.ones(3, 2, 1)
    Field(network, z, torch.tensor([[True, False]] * 3), torch.ones(3), 2.0)(z, z, torch.zeros(3))
    ((seen, _),) = network.calls
    assert seen[:, :, 0].tolist() == [[1, 1]] * 3 + [[0, 1]] * 3


def test_time_grids():
    rngs = [row_rng(Purpose.SAMPLING, 0, index) for index in range(2)]
    drawn = Sampler(steps=5).times(rngs)
    assert (drawn.diff() > 0).all() and drawn[:, [0, -1]].tolist() == [[0, 1]] * 2 and not torch.equal(*drawn)
    assert Sampler(steps=4, time_grid="uniform").times(rngs).tolist() == [[0, 0.25, 0.5, 0.75, 1]] * 2


@pytest.mark.parametrize(
    "bad", [{"steps": 0}, {"steps": 2.5}, {"gamma": -1}, {"guidance": float("nan")}, {"rule": "x"}]
)
def test_a_bad_setting_is_named(bad):
    with pytest.raises(ElfError, match=next(iter(bad))):
        Sampler(**bad)
