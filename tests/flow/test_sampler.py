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


def walk(sampler, network=None):
    """One number from z = 2, with fresh noise of 1. Returns what is decoded, and each pass's z and t."""
    network, one = network or Constant(), torch.ones(1, 1, 1)
    field = Field(network, one, torch.zeros(1, 1, dtype=torch.bool), torch.ones(1))
    *_, (end, _) = sampler.integrate(field, sampler.schedule([row_rng(Purpose.SAMPLING, 0, 0)]), one, lambda: one)
    return end.item(), *([value.item() for value in column] for column in zip(*network.calls, strict=True))


def test_early_stop_walks_the_start_of_a_finer_grid_and_decodes_the_prediction():
    end, states, times = walk(Sampler(3, gamma=0, early_stop=8))
    _, all_states, all_times = walk(Sampler(31, gamma=0))
    assert (end, states, times) == (3, all_states[:3], all_times[:3])


def test_renoising_ends_where_the_early_stop_does():
    end, states, times = walk(Sampler(5, rule="renoise", early_stop=8))
    last = walk(Sampler(5, gamma=0, early_stop=8))[2][-1]
    assert end == 3 and times == pytest.approx([last * math.sqrt(i / 4) for i in range(5)])
    assert states == pytest.approx([2, *(3 * t + (1 - t) * 1.2 * 2 for t in times[1:])])
    assert walk(Sampler(1, rule="renoise")) == (3, [2], [0])


def test_the_shifted_grid():
    times = walk(Sampler(4, gamma=0, time_grid="uniform", time_shift=32))[2]
    assert times == pytest.approx([i / (32 * 4 - 31 * i) for i in range(4)])


def test_momentum_follows_its_formula_on_an_uneven_grid():
    class Halving(Constant):
        def denoise(self, z, c, t, guidance):
            return super().denoise(z, c, t, guidance) + z / 2

    end, _, times = walk(Sampler(4, gamma=0, momentum=0.7), Halving())
    z, mean = 2.0, None
    for t, t_next in zip(times, [*times[1:], 1], strict=True):
        v, beta = (3 - z / 2) / (1 - t), 0.8 ** (4 * (t_next - t))
        mean = v if mean is None else mean
        z, mean = z + (t_next - t) * (v + 0.7 * (v - mean)), beta * mean + (1 - beta) * v
    assert end == pytest.approx(z, rel=1e-5) and end != pytest.approx(walk(Sampler(4, gamma=0), Halving())[0])


@pytest.mark.parametrize(("case", "rule"), [("fixed", "refine"), ("fresh", "refine_fresh")])
@torch.no_grad()
def test_refining_gives_the_samples_of_mmds_authors(case, rule):
    values, network, guidance = recorded("mmd"), reference_pipeline().network, torch.full((2,), 3.0)
    field = Field(network, torch.zeros(()), torch.zeros(2, 12, dtype=torch.bool), guidance)
    sampler, noises = Sampler(4, rule=rule), iter(values["sample/noise"])
    *_, (x, _) = sampler.integrate(field, sampler.schedule([None] * 2), next(noises), noises.__next__)
    assert error(x, values[f"sample/{case}/x_pred"]) < 1e-4
    assert torch.equal(network.decode(x, guidance), values[f"sample/{case}/tokens"])


def test_each_setting_changes_what_the_authors_checkpoint_writes():
    settings = [{}, {"early_stop": 8}, {"rule": "renoise"}, {"time_shift": 32}, {"momentum": 2}, {"rule": "refine"}]
    pipeline = reference_pipeline()
    assert len({tuple(pipeline(num_samples=4, sampler={"steps": 6} | one)) for one in settings}) == len(settings)
    with pytest.raises(ElfError, match="cannot rewrite"):
        pipeline("the", rewrite=0.5, sampler={"rule": "refine"})


@pytest.mark.parametrize(
    "bad",
    [
        *({"steps": 0}, {"steps": 2.5}, {"gamma": -1}, {"guidance": float("nan")}, {"rule": "x"}),
        *({"early_stop": 0}, {"early_stop": 1.5}, {"time_shift": 0}, {"momentum": -1}),
        *({"momentum": 1, "rule": "renoise"}, {"early_stop": 2, "rule": "refine"}),
    ],
)
def test_a_bad_setting_is_named(bad):
    with pytest.raises(ElfError, match=next(iter(bad))):
        Sampler(**bad)


@torch.no_grad()
def test_a_large_batch_on_a_cpu_is_guided_in_two_halves_to_the_same_prediction(monkeypatch):
    values, network, t = recorded("sampling"), reference_pipeline().network, torch.tensor([0.1, 0.2, 0.3])
    field, z, rows = Field(network, values["source"], values["is_source"], 1 + t, 2.0), values["initial_noise"], []
    with network.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0]))):
        together = field(z, -z, t)
        monkeypatch.setattr("elf_lightning.flow.sampler._POSITIONS_THAT_FILL_A_CPU", 1)
        assert error(field(z, -z, t), together) < 1e-5 and rows == [6, 3, 3]
