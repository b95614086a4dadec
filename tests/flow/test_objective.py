from dataclasses import fields

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from elf_lightning.core.losses import mean_loss
from elf_lightning.core.randomness import spread_evenly
from elf_lightning.data.layout import Layout
from elf_lightning.flow import Distillation, Objective
from tests.recorded import (
    T5_SPECIAL,
    assert_losses_and_gradients,
    batch_of,
    draws_of,
    error,
    recorded,
    reference_pipeline,
)

CPU = torch.device("cpu")


@pytest.mark.parametrize(("task", "noise_scale"), [("text", 5), ("pairs", 1)])
def test_losses_and_gradients_match_the_authors(task, noise_scale):
    values, network = recorded(f"objective_{task}"), reference_pipeline(raw=True).network
    objective = Objective(decode_noise_scale=noise_scale)
    losses = objective(network, values["x"], batch_of(values, task == "pairs"), draws_of(values))
    assert_losses_and_gradients(network, losses, values, 1e-4)


def test_distillation_matches_the_authors_and_leaves_the_teacher_alone():
    values, student, teacher = recorded("distillation"), reference_pipeline(True).network, reference_pipeline().network
    objective, draws = Distillation(teacher, steps=4), draws_of(values)
    rows = (~values["decode"]).nonzero()[:, 0]
    target = objective.regression(student, values["x"][rows], values["is_source"][rows], draws[rows]).target
    assert error(target, values["target"][rows]) < 1e-3
    assert_losses_and_gradients(student, objective(student, values["x"], batch_of(values), draws), values, 1e-3)
    assert all(parameter.grad is None for parameter in teacher.parameters())


def pair_rows(slots):
    return Layout(12, 4).batch([([5, 6, 1], [7, 8, 1])] * len(slots), slots, slots, T5_SPECIAL)


def test_extra_passes_and_logits_run_only_on_the_rows_that_use_them():
    network, batch, objective, passes, logits = reference_pipeline().network, pair_rows(range(20)), Objective(), [], []
    network.register_forward_pre_hook(lambda _, inputs: passes.append((len(inputs[0]), torch.is_grad_enabled())))
    token_loss = network.token_loss
    network.token_loss = lambda features, *rest: logits.append(len(features)) or token_loss(features, *rest)
    objective(network, torch.randn(20, 12, 16), batch, objective.draw(batch, 0, 16, CPU))
    assert passes == [(8, False), (8, False), (20, True)]
    assert logits == [4 * 9]


def test_a_batch_of_one_mode_still_gives_every_weight_a_gradient():
    for share in 0.0, 1.0:
        network, batch, objective = reference_pipeline().network, pair_rows(range(3)), Objective(denoise_share=share)
        mean_loss(objective(network, torch.randn(3, 12, 16), batch, objective.draw(batch, 0, 16, CPU))).backward()
        assert all(p.grad is not None and p.grad.isfinite().all() for p in network.parameters())


def test_a_rows_draws_do_not_depend_on_its_batch():
    whole = Objective().draw(pair_rows(range(100, 110)), 3, 16, CPU)[torch.arange(4, 7)]
    part = Objective().draw(pair_rows(range(104, 107)), 3, 16, CPU)
    assert all(torch.equal(getattr(whole, field.name), getattr(part, field.name)) for field in fields(part))
    assert not torch.equal(Objective().draw(pair_rows(range(104, 107)), 4, 16, CPU).noise, part.noise)


def test_draws_have_the_papers_distributions():
    draws = Objective().draw(pair_rows(range(4000)), 0, 4, CPU)
    assert (draws.decode.sum(), draws.use_self_cond.sum()) == (800, 1600)
    assert draws.drop_source.float().mean() == pytest.approx(0.1, abs=0.02)
    assert (draws.guidance.min(), draws.guidance.median(), draws.guidance.max()) == pytest.approx((0.5, 2, 5), abs=0.1)
    for values, mean, std in (
        (draws.times.logit(), -1.5, 0.8),
        (draws.decode_level.logit(), 0.8, 0.8),
        (draws.noise, 0, 1),
    ):
        assert (values.mean(), values.std()) == pytest.approx((mean, std), abs=0.05)


@given(st.integers(0, 10**9), st.integers(1, 600), st.sampled_from([0.0, 0.2, 0.5, 0.8, 1.0]))
def test_any_run_of_slots_holds_its_share_to_within_one_row(start, count, share):
    assert abs(spread_evenly(torch.arange(start, start + count), share)[0].sum() - share * count) < 1


@pytest.mark.parametrize("steps", [1, 4, 16])
def test_the_teachers_times_run_from_t_to_one_student_step_later(steps):
    times = Distillation(None, steps, 64).draw(pair_rows(range(50)), 0, 4, CPU).times
    assert times.shape == (50, 64 // steps + 1)
    assert (times.diff() >= 0).all() and times.min() >= 0 and times.max() <= 1
    torch.testing.assert_close(times[:, -1] - times[:, 0], torch.full((50,), 1 / steps))
