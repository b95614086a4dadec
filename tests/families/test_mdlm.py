from dataclasses import replace
from itertools import pairwise

import pytest
import torch

from elf_lightning.core.losses import mean_loss
from elf_lightning.families.common.rows import END, even_uniforms, training_time
from elf_lightning.families.common.transformer import Shape
from elf_lightning.families.common.unmasking import Unmasking
from elf_lightning.families.mdlm import MDLMFamily
from elf_lightning.families.mdlm.objective import masked_loss, masks_at
from elf_lightning.families.mdlm.sampler import MDLMSampler
from elf_lightning.families.mdlm.sdtt import SDTT, sdtt_loss
from elf_lightning.runtime.errors import ElfError
from tests.families import standins as s

FAMILY, MASK = MDLMFamily(Shape(2, 16, 2)), 11


@pytest.mark.parametrize("name", ["loss_text", "loss_pairs"])
def test_the_loss_is_the_recorded_one(name):
    values, network = s.case("mdlm", name), s.StandIn("mdlm")
    batch, t = s.case_batch(values), training_time(s.stratified(values["time_uniform"]))
    masked = masks_at(t, batch, values["corrupt_uniform"])
    network.assert_matches(torch.div(*masked_loss(network, batch, t, masked, "bound")), values)
    s.close(t, values["t"])
    assert torch.equal(network.inputs[0], values["z"])
    s.close(
        s.each_position(lambda one: masked_loss(network, one, t, masked, "bound")[0], batch), values["position_loss"]
    )


@torch.no_grad()
@pytest.mark.parametrize("name", ["text", "pairs", "nucleus", "early", "cached", "sdtt"])
def test_sampling_takes_the_recorded_steps(name):
    file, name = ("sdtt", "pairs") if name == "sdtt" else ("mdlm", name)
    values, network = s.case(file, f"sample_{name}"), s.StandIn(file)
    states, end, steps = values["states"], values["end"].item(), len(values["probs"])
    sampler = MDLMSampler(steps=steps, nucleus=0.8 if name == "nucleus" else 1.0)
    times, uniform = torch.linspace(1, end, steps + 1, dtype=torch.float64), torch.zeros(2, 8, 2, dtype=torch.float64)
    for step, (before, after) in enumerate(pairwise(states)):
        p, staying = sampler.probabilities(network.unembedding(network(before))), times[step + 1] / times[step]
        weights = torch.cat([p * (1 - staying), staying.expand(2, 8, 1)], -1)
        s.close(weights.where(before[..., None] == MASK, torch.eye(12)[before]), values["probs"][step])
        uniform[..., 0][before != after] = times[step : step + 2].mean()
        uniform[..., 1][before != after] = s.uniform_for(p, after.clamp(max=MASK - 1))[before != after]
    state, seen = states[0].clone(), []
    unmasking = Unmasking(
        state, network.unembedding, lambda rows: seen.append(state.clone()) or network(state[rows]), sampler
    )
    unmasking.ancestral(state == MASK, uniform, end)
    assert torch.equal(state, values["sample"])
    for row in range(2):
        ours, theirs = (path[:, row].unique_consecutive(dim=0) for path in (torch.stack(seen), states))
        assert torch.equal(ours[(ours == MASK).any(1)], theirs[(theirs == MASK).any(1)])
    assert len(seen) <= values.get("passes", steps)


@torch.no_grad()
def test_a_position_is_revealed_evenly_in_time():
    network, state, counts = s.random_network(FAMILY, MASK), torch.full((100, 40), MASK), []

    def features(rows):
        counts.append((state == MASK).float().mean())
        return network(state[rows])

    Unmasking(state, network.unembedding, features, MDLMSampler(steps=4)).ancestral(
        state == MASK, torch.rand(100, 40, 2)
    )
    assert counts[:4] == pytest.approx([1, 0.75, 0.5, 0.25], abs=0.03)


def test_no_position_in_the_loss_sees_its_token():
    network, batch, seen = s.random_network(FAMILY), s.random_rows(), []
    network.norm.register_forward_hook(lambda _, __, features: seen.append(features))
    t, masked = torch.ones(5), torch.rand(5, 14) < 0.5
    hidden = replace(batch, tokens=batch.tokens.masked_fill(masked, 5))
    assert masked_loss(network, batch, t, masked, "bound")[0] != masked_loss(network, hidden, t, masked, "bound")[0]
    assert torch.equal(*seen)


def test_a_row_of_masks_tells_its_positions_apart():
    features = s.random_network(FAMILY)(torch.full((1, 14), 13))[0]
    assert torch.pdist(features).min() > 1e-3


def test_text_is_filled_with_eos_and_its_length_stays_hidden():
    network, batch = s.random_network(FAMILY), s.random_rows((0, 0, 0))
    padded = replace(batch, tokens=batch.tokens * batch.is_valid, in_loss=batch.is_valid)
    assert mean_loss(FAMILY.losses(network, padded, 0, 0)) == mean_loss(FAMILY.losses(network, batch, 0, 0))
    assert FAMILY.negative_log_likelihood(network, padded, 0)[1] == 21


def test_any_run_of_slots_covers_the_times_evenly():
    for start in 0, 77, 10**9:
        for uniform in even_uniforms(torch.arange(start, start + 60), 3, 3):
            assert uniform.sort().values.diff().max() < 3 / 60


@pytest.mark.parametrize("name", ["loss_text", "loss_pairs", "loss_corrected"])
def test_sdtt_has_the_recorded_loss(name):
    values, student, teacher = s.case("sdtt", name), s.StandIn("sdtt"), s.StandIn("sdtt", "teacher")
    batch, t = s.case_batch(values), END + (1 - END) * ((values["time_uniform"] + torch.arange(4) / 4) % 1)
    s.close(t, values["t"])
    masked = masks_at(t, batch, values["corrupt_uniform"])
    rounds = SDTT(time_rule="corrected") if name == "loss_corrected" else SDTT()
    chance = rounds.reveal_chance(t, values["delta"].item())[:, None, None]
    first, second = (teacher.unembedding(teacher(values[z])).softmax(-1).detach() for z in ("z", "teacher_z"))
    s.close(torch.cat([first * chance, (1 - chance).expand(4, 8, 1)], -1)[masked], values["probs"][masked])
    revealed = masked & (values["teacher_z"] != MASK)
    s.close(torch.where(revealed[..., None], first, second).log()[masked], values["target"][masked])
    uniform = s.uniform_for(first, values["teacher_z"].clamp(max=MASK - 1))
    student.assert_matches(torch.div(*sdtt_loss(student, teacher, batch, masked, revealed, uniform)), values)
    assert torch.equal(student.inputs[0], values["z"])
    assert torch.equal(teacher.inputs[-1], values["teacher_z"])
    assert all(weight.grad is None for weight in teacher.parameters())


def test_sdtt_without_a_mask_has_no_loss():
    network, batch = s.random_network(FAMILY), s.random_rows()
    nowhere = torch.zeros_like(batch.in_loss)
    loss = torch.div(*sdtt_loss(network, network, batch, nowhere, nowhere, torch.rand(5, 14)))
    loss.backward()
    assert loss == 0
    assert all(weight.grad is not None for weight in network.parameters())


def test_sdtt_has_the_recorded_schedule():
    values, rounds = s.case("sdtt", "schedule"), SDTT()
    plan = rounds.plan(FAMILY)
    s.close(torch.tensor([rounds.delta(plan[step // rounds.max_steps]) for step in values["step"]]), values["delta"])
    assert torch.equal(values["step"] % rounds.max_steps == 0, values["new_teacher"])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MDLMSampler(rule="confidence", temperature=0.5), "temperature has no effect"),
        (lambda: MDLMSampler(threshold=0.5), "threshold has no effect"),
        (lambda: MDLMSampler(rule="confidence").check(False), "one outcome"),
        (lambda: MDLMSampler(block_size=-1), "block_size"),
        (lambda: SDTT(rounds=(4, 8)), "falling"),
    ],
)
def test_settings_that_cannot_work_are_refused(make, message):
    with pytest.raises(ElfError, match=message):
        make()
