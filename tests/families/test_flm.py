from copy import deepcopy

import pytest
import torch
from torch.nn import functional as F

from elf_lightning.core.losses import mean_loss, total
from elf_lightning.families.common.transformer import TimedShape
from elf_lightning.families.flm import FLMFamily, fmlm
from elf_lightning.families.flm.clock import tau_of, time_of
from elf_lightning.families.flm.network import capped, noisy_state
from elf_lightning.families.flm.objective import flm_loss
from elf_lightning.families.flm.sampler import FLMSampler, write
from tests.families import standins as s
from tests.recorded import recorded

FAMILY, VALUES = FLMFamily(TimedShape(2, 16, 2)), recorded("fmlm")


def probabilities(network, features):
    return capped(network.unembedding(features)).softmax(-1)


class StandIn(s.Recorded):
    def __init__(self, name):
        super().__init__(s.case("fmlm", name), 12)
        self.outputs = []

    @property
    def table(self):
        return self.weights["embed"]

    def embed(self, classes):
        return F.embedding(classes, self.table)

    def forward(self, state, tau, end=None, is_source=None):
        w = self.weights
        h = state + w["position"] + tau[:, None, None] * w["time"]
        h = h if end is None else h + end[:, None, None] * w["end_time"]
        self.inputs.append(state)
        self.outputs.append((h + h.mean(1, keepdim=True) @ w["mix"]).tanh())
        return self.outputs[-1]


def rows_of(task):
    if task == "pairs":
        return s.batch_from(VALUES["tokens"], VALUES["is_source"])
    return s.batch_from(VALUES["tokens"], torch.zeros_like(VALUES["is_source"]), VALUES["is_valid"])


@pytest.mark.parametrize("classes", [12, 32100, 50257])
def test_the_clock_is_the_recorded_one(classes):
    s.close(time_of(VALUES["table/tau"], classes), VALUES[f"table/t_of_tau/{classes}"])
    s.close(tau_of(VALUES["table/t"], classes), VALUES[f"table/tau_of_t/{classes}"])


@pytest.mark.parametrize("noise_kept", [0, 2**25])
@pytest.mark.parametrize("task", ["text", "pairs"])
def test_the_loss_is_the_recorded_one(task, noise_kept, monkeypatch):
    monkeypatch.setattr("elf_lightning.families.flm.network._MOST_NOISE_KEPT", noise_kept)
    values, network, batch = s.case("fmlm", f"flm/{task}"), StandIn("teacher"), rows_of(task)
    tau, noise = s.stratified(VALUES["flm/uniform"])[VALUES["flm/order"]], VALUES["flm/noise"].__getitem__
    s.close(tau, VALUES["flm/tau"])
    network.assert_matches(flm_loss(network, batch, tau, noise) / batch.in_loss.sum(), values)
    s.close(s.each_position(lambda one: flm_loss(network, one, tau, noise), batch), values["losses"])


@pytest.mark.parametrize("task", ["text", "pairs"])
def test_fmlm_has_the_recorded_loss(task, monkeypatch):
    values, student, teacher = s.case("fmlm", f"fmlm/{task}"), StandIn("student"), StandIn("teacher")
    batch, kind, targets, losses = rows_of(task), VALUES["fmlm/kind"], [], []
    uniform = [s.stratified(u)[order] for u, order in zip(VALUES["fmlm/uniform"], VALUES["fmlm/order"], strict=True)]
    start, end = fmlm.spans(kind, torch.stack(uniform))
    s.close(start, VALUES["fmlm/tau"])
    s.close(end, VALUES["fmlm/end_tau"])
    against = fmlm._against

    def watched(student, features, in_loss, source, mixture):
        targets.append(sum(share[:, None, None] * probabilities(source, made) for share, made in mixture))
        losses.append(-(targets[-1] * probabilities(student, features).log()).sum(-1))
        return against(student, features, in_loss, source, mixture)

    monkeypatch.setattr(fmlm, "_against", watched)
    found = fmlm.fmlm_losses(student, teacher, batch, kind, start, end, VALUES["fmlm/noise"].__getitem__)
    student.assert_matches(mean_loss(found), values)
    order = (kind != fmlm.DIAGONAL).argsort(stable=True)
    s.close(torch.cat(targets) * batch.in_loss[order, :, None], values["target"][order])
    s.close(torch.cat(losses) * batch.in_loss[order], values["losses"][order])


def test_small_batches_get_every_kind_of_row_in_the_recorded_shares():
    kinds = torch.cat([fmlm.kinds(slots) for slots in torch.arange(128).split(8)])
    assert torch.equal(kinds.bincount(), 2 * VALUES["fmlm/kind"].bincount())


RUNS = {"flm": None, "flm_pairs": None, "gamma_0": 0, "gamma_0.8": 0.8, "gamma_1": 1, "pairs": 0.8, "one_step": 0}


@torch.no_grad()
@pytest.mark.parametrize(("name", "gamma"), RUNS.items())
def test_sampling_takes_the_recorded_steps(name, gamma):
    values, network = s.case("fmlm", f"sample/{name}"), StandIn("teacher" if gamma is None else "student")
    sampler = FLMSampler(len(values["states"]), "euler" if gamma is None else "jump", gamma or 0)
    given = rows_of("pairs" if "pairs" in name else "text")[torch.arange(3)]
    noises = iter([VALUES["sample/initial_noise"], *VALUES["sample/step_noise"]])
    assert torch.equal(write(network, given, sampler, lambda: next(noises).__getitem__), values["tokens"])
    s.close(torch.stack(network.inputs), values["states"] @ network.table)
    s.close(probabilities(network, torch.stack(network.outputs)), values["probs"])


@torch.no_grad()
def test_early_stop_the_shift_and_momentum():
    def states(*positional, **settings):
        network, given = StandIn("teacher"), rows_of("text")[torch.arange(3)]
        write(network, given, FLMSampler(*positional, **settings), lambda: VALUES["sample/initial_noise"].__getitem__)
        return torch.stack(network.inputs)

    plain = states(4)
    s.close(states(2, early_stop=2), plain[:2])
    s.close(states(2, time_shift=3), plain[:2])  # τ = 1/2 becomes 1/4
    pushed, durations = (
        states(4, momentum=0.7),
        time_of(torch.linspace(0, 1, 5).double(), StandIn("teacher").classes).diff(),
    )
    first, second = plain.diff(dim=0)[:2] / durations[:2, None, None, None].float()
    s.close(pushed[:2], plain[:2])
    s.close(pushed[2], plain[2] + float(durations[1]) * 0.7 * (second - first))


def test_pure_noise_does_not_show_the_token():
    network, batch, noise = s.random_network(FAMILY), s.random_rows(), torch.randn(5, 14, 13).__getitem__
    t, rows = time_of(torch.zeros(5), 13), torch.arange(5)
    assert torch.equal(*(noisy_state(network, b, t, noise, rows) for b in (batch, s.with_other_token(batch, 0, 5))))


def test_a_student_starts_as_its_teacher_and_learns_the_end_of_a_jump():
    network, batch = FAMILY.new_network(torch.arange(13), s.T5_SPECIAL), s.random_rows()
    state, tau = torch.randn(5, 14, 16), torch.rand(5)
    assert torch.equal(network(state, tau), network(state, tau, torch.ones(5)))
    total(FAMILY.losses(network, batch, 0, 0))[0].backward()
    assert not any(weight.grad.any() for weight in network.end_time.parameters())
    rounds = fmlm.FMLM()
    total(rounds.losses(FAMILY, network, deepcopy(network), *rounds.plan(FAMILY), batch, 0, 0))[0].backward()
    assert network.end_time.second.weight.grad.any()
