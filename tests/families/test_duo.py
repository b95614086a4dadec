import pytest
import torch

from elf_lightning import LanguageModel
from elf_lightning.callbacks.stopping import Stopped
from elf_lightning.core.losses import mean_loss
from elf_lightning.families.common.rows import intact_share, training_time
from elf_lightning.families.common.transformer import TimedShape
from elf_lightning.families.duo import DuoFamily, gaussian
from elf_lightning.families.duo.dcd import DCD, dcd_loss
from elf_lightning.families.duo.objective import (
    RIVALS,
    blend_under_noise,
    draw_rivals,
    duo_loss,
    position_losses,
    replace_evenly,
)
from elf_lightning.families.duo.sampler import DuoSampler, step_weights, write
from tests.families import standins as s
from tests.running import NO_SAMPLES, fault, fit

FAMILY, WINDOW = DuoFamily(TimedShape(2, 16, 2)), (-2.0, 2.0)


@pytest.mark.parametrize("name", ["loss_text", "loss_pairs", "curriculum_text", "curriculum_pairs"])
def test_the_loss_is_the_recorded_one(name):
    values, network = s.case("duo", name), s.StandIn("duo")
    batch, t = s.case_batch(values), training_time(s.stratified(values["time_uniform"]))
    rows = network, batch.tokens, batch.is_source, t
    if name.startswith("loss"):
        corrupted = replace_evenly(*rows, values["corrupt_uniform"], values["replacement"])
    else:
        corrupted = blend_under_noise(*rows, WINDOW, torch.arange(11).expand(4, 8, 11), values["noise"], values["tau"])
        s.close(corrupted.alpha, values["alpha"])
        s.close(corrupted.slope, values["alpha_slope"])
    s.close(t, values["t"])
    assert torch.equal(corrupted.z, values["z"])
    s.close(
        s.each_position(lambda one: duo_loss(network, one, batch.tokens, corrupted), batch), values["position_loss"]
    )
    network.assert_matches(duo_loss(network, batch, batch.tokens, corrupted) / batch.in_loss.sum(), values)
    s.close(network.noise_level, values["c"])


def test_the_loss_holds_in_float32_with_a_real_vocabulary():
    values = s.case("duo", "large")
    logits, alpha = -1.5 * torch.arange(1, 32101).log().expand(16, -1), intact_share(values["t"]).repeat_interleave(4)
    losses = position_losses(logits, values["tokens"].flatten(), values["z"].flatten(), alpha, torch.tensor(-0.999))
    s.close(losses.view(4, 4), values["position_loss"])


def test_the_integral_and_its_windows():
    values = s.case("duo", "integral")
    s.close(gaussian.agreement(values["gamma"], 50257), values["agree"])
    assert gaussian.window_for(gaussian.CURRICULUM_WINDOW, 32100) == pytest.approx((-3.516, -1.765), abs=1e-3)
    assert gaussian.window_for(gaussian.DCD_WINDOW, 32100) == pytest.approx((-3.974, -0.868), abs=1e-3)


def test_the_strongest_rivals_stand_for_noise_on_every_class():
    x = torch.full((1, 20000), 7)
    candidates, noise = draw_rivals(x, 200, torch.rand(1, 20000, 1 + 2 * RIVALS, dtype=torch.float64))
    dense = torch.randn(20000, 200)
    dense = torch.cat([dense[:, :1], dense[:, 1:].topk(RIVALS).values], 1)
    assert torch.allclose(noise[0].mean(0), dense.mean(0), atol=0.025)
    assert torch.allclose(noise[0].T.cov(), dense.T.cov(), atol=0.03)
    assert candidates[..., 1:].unique().tolist() == [token for token in range(200) if token != 7]


def test_the_curriculum_lasts_half_of_the_run_and_never_validates():
    family = DuoFamily(FAMILY.shape)
    network, batch = s.random_network(family), s.random_rows()
    family.start_training(10)
    first, last, after, held_out = (mean_loss(family.losses(network, batch, 0, step)) for step in (0, 4, 5, None))
    assert first == last != after == held_out


@pytest.mark.parametrize("states_its_end", [True, False])
def test_a_curriculum_that_has_ended_stays_ended_when_the_run_is_extended(files, monkeypatch, states_its_end):
    job = ["--config", "pairs", "--config", "baselines/duo", "--config", "smoke", "--data.train", files / "train.jsonl"]
    monkeypatch.setattr(LanguageModel, "count_flops_per_row", lambda *_: 1, raising=False)  # it replays the first step
    with monkeypatch.context() as earlier_release:
        if not states_its_end:
            earlier_release.setattr(DuoFamily, "measured", lambda _: [])
        fit("run", *job, *NO_SAMPLES, "--trainer.max_steps", 2)
    monkeypatch.setattr("elf_lightning.families.duo.family.blend_under_noise", lambda *_: pytest.fail("it blends"))
    with pytest.raises(Stopped):
        fit("run", *job, *NO_SAMPLES, "--trainer.max_steps", 8, *fault("Signal", step=3))
    fit("run", *job, *NO_SAMPLES, "--trainer.max_steps", 8)


def test_a_replaced_position_does_not_see_its_token():
    network, batch = s.random_network(FAMILY), s.random_rows()
    draws = torch.ones(5), torch.full((5, 14), 0.5), torch.randint(13, (5, 14))
    one, other = (
        replace_evenly(network, x, batch.is_source, *draws)
        for x in (batch.tokens, batch.tokens.where(batch.is_source, 5))
    )
    assert torch.equal(one.embedded, other.embedded)
    assert torch.equal(one.z[batch.is_source], batch.tokens[batch.is_source])


@torch.no_grad()
@pytest.mark.parametrize("name", ["text", "pairs", "nucleus", "early", "greedy"])
def test_sampling_takes_the_recorded_steps(name):
    values, network = s.case("duo", f"sample_{name}"), s.StandIn("duo")
    states, end, steps = values["states"], values["end"].item(), len(values["states"]) - 1
    tail = "greedy" if len(values["probs"]) == steps else "ancestral"
    sampler = DuoSampler(steps=steps, nucleus=0.8 if name == "nucleus" else 1.0, tail=tail)
    alphas = [*intact_share(torch.linspace(1, end, steps + 1, dtype=torch.float64)).tolist(), 1]
    for step, probs in enumerate(values["probs"]):
        logits = network.unembedding(network(network.embed(states[step]), -torch.full((2,), alphas[step]).log()))
        weights = step_weights(sampler.probabilities(logits.flatten(0, 1)), states[step].flatten(), *alphas[step:][:2])
        s.close(weights / weights.sum(1, keepdim=True), probs.flatten(0, 1))
    drawn = [*states[1:], values["sample"]]
    uniforms = iter([*map(s.uniform_for, values["probs"], drawn), torch.zeros(2, 8)])
    network.inputs.clear()
    assert torch.equal(
        write(network, states[0], values["is_source"], sampler, uniforms.__next__, end), values["sample"]
    )
    assert torch.equal(torch.stack(network.inputs), states)
    assert len(network.inputs) == values["passes"]


@pytest.mark.parametrize("name", ["loss_text", "loss_pairs"])
def test_dcd_has_the_recorded_loss(name):
    values, student, teacher = s.case("dcd", name), s.StandIn("dcd"), s.StandIn("dcd", "teacher")
    batch, start = s.case_batch(values), training_time(s.stratified(values["time_uniform"]))
    # The recorded noise says by how much the best wrong class leads, and so up to which level a position is clean.
    x, noise = batch.tokens[..., None], values["noise"]
    rival, wrong = noise.scatter(2, x, -torch.inf).max(2)
    lead = rival - noise.gather(2, x)[..., 0]
    uniform = torch.where(lead > 0, gaussian.agreement(-2 * lead.abs().log(), 11), 0)

    def loss_of(rows):
        return dcd_loss(student, teacher, rows, start, values["delta"].item(), WINDOW, uniform, wrong)

    student.assert_matches(loss_of(batch) / batch.in_loss.sum(), values)
    for network, prefix in (student, ""), (teacher, "teacher_"):
        assert torch.equal(network.inputs[0], values[f"{prefix}z"])
        s.close(network.noise_level, values[f"{prefix}c"])
    s.close(s.each_position(loss_of, batch), values["position_loss"])


def test_dcd_has_the_recorded_schedule():
    values, rounds = s.case("dcd", "schedule"), DCD()
    plan = rounds.plan(FAMILY)
    s.close(torch.tensor([rounds.delta(plan[step // rounds.max_steps]) for step in values["step"]]), values["delta"])
    assert torch.equal(values["step"] % rounds.max_steps == 0, values["new_teacher"])
