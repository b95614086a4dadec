import pytest
import torch

from elf_lightning.training import newton_schulz
from elf_lightning.training.optimizers import AdamW, Muon, MuonW, normalise_gradients
from elf_lightning.training.schedule import Schedule
from tests.recorded import error, recorded


def test_muon_takes_the_authors_steps():
    values = recorded("muon")
    weights = {name[6:]: value.clone() for name, value in values.items() if name.startswith("start/")}
    optimizer = Muon(list(weights.items()), lr=0.002)
    for step in range(5):
        before = {name: values[f"after/{name}"][step - 1] if step else values[f"start/{name}"] for name in weights}
        for name, weight in weights.items():
            weight.copy_(before[name]).grad = values[f"grads/{name}"][step].clone()
        optimizer.step()
        for name, weight in weights.items():
            assert error(weight - before[name], values[f"after/{name}"][step] - before[name]) < 1e-4, (name, step)


@pytest.mark.parametrize("shape", [(12, 40), (40, 12)])
def test_muonw_takes_the_step_of_torchs_muon(shape):
    start, gradient = torch.randn(2, *shape)
    ours, theirs = start.clone(), start.clone()
    ours.grad, theirs.grad = gradient.clone(), gradient.clone()
    MuonW([("matrix", ours)], lr=0.1, weight_decay=0.2).step()
    torch.optim.Muon([theirs], lr=0.1, weight_decay=0.2, adjust_lr_fn="match_rms_adamw").step()
    assert error(ours - start, theirs - start) < 0.05  # torch iterates in bf16


def as_printed(u):
    x = u.double() / (u.double().norm() + 1e-8)
    for _ in range(5):
        a = x @ x.T
        x = 3.4445 * x + (-4.7750 * a + 2.0315 * a @ a) @ x
    return x.float()


def steep(rows, columns):
    """A matrix whose singular values fall as steeply as a gradient's."""
    generator = torch.Generator().manual_seed(0)
    left, right = (torch.linalg.qr(torch.randn(n, min(rows, columns), generator=generator))[0] for n in (rows, columns))
    return left * torch.logspace(0, -5, left.shape[1]) @ right.T


@pytest.mark.parametrize("shape", [(128, 2000), (700, 192), (64, 64), (100, 64), (900, 300), (300, 400)])
def test_orthogonalising_on_the_gram_matrix_gives_the_printed_iteration(shape):
    u = steep(*shape)
    assert error(newton_schulz.orthogonalise(u[None])[0], as_printed(u)) < 1e-4
    assert error(newton_schulz._iterate(torch.stack([u, 2 * u]))[1], as_printed(u)) < 1e-4  # the GPU's batched form


def test_the_gram_iteration_stays_stable_at_tf32s_precision(monkeypatch):
    def tf32(x):
        return ((x.contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)

    monkeypatch.setattr(newton_schulz, "_product", lambda left, right: tf32(left) @ tf32(right))
    u = steep(128, 2000)
    result = newton_schulz.orthogonalise(u[None])[0]
    assert error(result, as_printed(u)) < 0.05 and torch.linalg.matrix_norm(result, 2) < 1.3


def test_adamw_equals_torchs():
    ours, theirs = torch.ones(3, 4), torch.ones(3, 4)
    optimizers = (
        AdamW([("w", ours)], 0.1, weight_decay=0.2),
        torch.optim.AdamW([theirs], 0.1, (0.9, 0.95), weight_decay=0.2),
    )
    for _ in range(4):
        ours.grad = theirs.grad = torch.randn(3, 4)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("kind", [Muon, AdamW])
@pytest.mark.parametrize(("gradient", "loss"), [(torch.nan, 1.0), (torch.inf, 1.0), (1.0, torch.nan)])
def test_a_step_that_is_not_finite_changes_neither_weights_nor_moments(kind, gradient, loss):
    weights = [torch.ones(3, 4), torch.ones(3)]
    optimizer = kind(list(zip("ab", weights, strict=True)))

    def step(gradient, loss):
        for weight in weights:
            weight.grad = torch.randn_like(weight)
        weights[0].grad[0, 0] = gradient
        optimizer.healthy = normalise_gradients(weights, torch.ones(()), torch.tensor(loss), 1.0).isfinite()
        optimizer.step()
        return [t.clone() for weight in weights for t in (weight, *optimizer.state[weight].values())]

    before = step(1.0, 1.0)
    assert all(map(torch.equal, before, step(gradient, loss)))
    assert not any(map(torch.equal, before, step(1.0, 1.0)))


@pytest.mark.parametrize(("factor", "clipped"), [(0.1, [0.3, 0.4]), (2.0, [0.6, 0.8])])
def test_gradients_are_scaled_and_then_clipped(factor, clipped):
    weight = torch.zeros(2)
    weight.grad = torch.tensor([3.0, 4.0])
    assert normalise_gradients([weight], torch.tensor(factor), torch.ones(()), 1.0) == pytest.approx(5 * factor)
    assert weight.grad.tolist() == pytest.approx(clipped, rel=1e-5)


def test_the_rate_rises_from_zero_and_falls_where_asked():
    assert [Schedule().factor(step, 100, 8) for step in (0, 1, 4, 99)] == [0, 0.25, 1, 1]
    assert [Schedule(warmup_steps=0, decay_share=0.4).factor(step, 100, 8) for step in (0, 60, 80)] == [1, 1, 0.5]
    assert Schedule(0, None, 1, "cosine").factor(25, 100, 8) == pytest.approx(0.8536, abs=1e-4)
