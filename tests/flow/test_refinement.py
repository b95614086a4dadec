import pytest
import torch

from elf_lightning.core.losses import mean_loss, means
from elf_lightning.flow import Objective
from elf_lightning.flow.kernel import squared_mmd
from elf_lightning.flow.refinement import FeatureMatching, PairedDraws, RefinementDistillation, Roles
from elf_lightning.layers import chunked
from elf_lightning.networks.guides import hidden_after
from elf_lightning.weights.authors import convert
from tests.recorded import batch_of, error, recorded, reference_pipeline


def case(prefix):
    return {name.removeprefix(prefix): y for name, y in recorded("mmd").items() if name.startswith(prefix)}


@pytest.fixture(scope="module")
def networks():
    """The student and the teacher."""
    return reference_pipeline(raw=True).network, reference_pipeline().network.requires_grad_(False)


@pytest.mark.parametrize("numbers_at_a_time", [2**22, 30])
@pytest.mark.parametrize(("task", "size"), [("text", 2), ("pairs", 3)])
def test_the_kernel_matches_the_authors_in_any_tiles(task, size, numbers_at_a_time, monkeypatch):
    monkeypatch.setitem(chunked.NUMBERS_AT_A_TIME, "cpu", numbers_at_a_time)
    values = case(f"kernel/{task}/")
    generated = values["generated"].requires_grad_()
    is_source = values["is_source"].repeat_interleave(size, 0) if task == "pairs" else torch.zeros(4, 6).bool()
    groups = zip(generated.split(size), values["real"].chunk(2), is_source.split(size), strict=True)
    loss = torch.stack([squared_mmd(*group, 3.0) for group in groups]).mean()
    loss.backward()
    assert error(loss, values["loss"]) < 1e-4 and error(generated.grad, values["grad"]) < 1e-4


def test_the_backward_pass_keeps_no_tile_of_the_kernel():
    generated, sizes = torch.randn(8, 64, 4, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda y: sizes.append(y.numel()) or y, lambda y: y):
        squared_mmd(generated, torch.randn(1, 64, 4), torch.zeros(8, 64).bool(), 3.0)
    assert max(sizes) <= generated.numel()


def inputs(values, size, is_pairs):
    """Our rows repeat a pair for each of its samples."""
    n, m = len(values["noise"]), len(values["decode_noise"])
    examples, repeats = len(values["x"]) - m, n // (len(values["x"]) - m)
    rows = torch.cat([torch.arange(examples).repeat_interleave(repeats), examples + torch.arange(m)])
    batch, decode = batch_of(values, is_pairs)[rows], torch.arange(n + m) >= n
    counted = [~batch.is_source[:n], batch.in_loss[n:]]
    roles = Roles(decode, torch.cat([part * len(part) / part.sum() for part in counted]), size, repeats > 1)
    real_noise = values.get("real_noise", values["noise"]).repeat_interleave(repeats, 0)
    draws = PairedDraws(
        decode=decode,
        use_self_cond=torch.zeros_like(decode),
        drop_source=torch.zeros_like(decode),
        times=torch.zeros(n + m, 1),
        guidance=values["guidance"][rows],
        decode_level=torch.cat([torch.zeros(n, 12), values["decode_level"]]),
        noise=torch.cat([values["noise"], values["decode_noise"]]),
        real_noise=torch.cat([real_noise, values["decode_noise"]]),
    )
    return Objective(decode_noise_scale=1 if is_pairs else 5), roles, (values["x"][rows], batch, draws)


def assert_as_recorded(student, losses, values):
    for name, ours in means(losses).items():
        assert ours == pytest.approx(values[name].item(), rel=1e-4), name
    student.zero_grad()
    mean_loss(losses).backward()
    gradients = convert({name.removeprefix("grad/"): g for name, g in values.items() if name.startswith("grad/")})
    assert len(gradients) == 3
    for name, theirs in gradients.items():
        assert error(student.get_parameter(name).grad, theirs) < 1e-4, name


@pytest.mark.parametrize(("task", "size"), [("text", 2), ("pairs", 3)])
def test_the_first_stage_matches_the_authors(networks, task, size):
    (student, teacher), values, features = networks, case(f"mmd/{task}/"), []
    own, roles, rows = inputs(values, size, task == "pairs")

    def hidden(*arguments):
        features.append(hidden_after(teacher, 0, *arguments))
        return features[-1]

    losses = FeatureMatching(own, roles, 2, None, hidden, 10.0).losses(student, *rows)
    assert error(features[0].detach(), values["features"]) < 1e-4
    assert_as_recorded(student, losses, values)


def test_the_second_stage_matches_the_authors(networks):
    (student, teacher), values = networks, case("ird/pairs/")
    own, roles, (x, batch, draws) = inputs(values, 2, is_pairs=True)
    objective = RefinementDistillation(own, roles, 3, None, teacher)
    target = objective.regression(student, x[:4], batch.is_source[:4], draws[torch.arange(4)]).target
    assert error(target, values["target"]) < 1e-4
    assert_as_recorded(student, objective.losses(student, x, batch, draws), values)
