"""An extra loss changes no other, and shows in the operations."""

import pytest
import torch
from lightning.pytorch import Callback
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from elf_lightning.flow import Objective
from tests.training.small import new_data, new_model, same_weights, trainer


class SecondPass(Objective):
    """Adds a plain pair, with a weight that differs from row to row and that only the forward pass tells."""

    def __init__(self, factor: float = 1.0, counted: bool = True):
        super().__init__()
        self.factor, self.counted = factor, counted

    def forward(self, network, x, batch, draws):
        weights = batch.in_loss * (batch.slot % 3 == 0)[:, None].float()
        errors = (network.denoise(x, x, torch.full((len(x),), 0.5), draws.guidance) - 1).square().mean(-1)
        extra = self.factor * (errors * weights).sum(), weights.sum() * self.counted
        return super().forward(network, x, batch, draws) | {"extra": extra}


@pytest.fixture(scope="module")
def data():
    return new_data()


def trained(data, *callbacks, steps=3, **settings):
    model = new_model(**settings)
    trainer(*callbacks, max_steps=steps, enable_checkpointing=False, val_check_interval=1).fit(model, data)
    return model


@pytest.mark.parametrize("micro_batch_size", [None, 2])
def test_a_loss_at_the_factor_0_changes_no_bit(data, micro_batch_size):
    plain = trained(data, micro_batch_size=micro_batch_size)
    extended = trained(data, micro_batch_size=micro_batch_size, objective=SecondPass(0.0))
    assert same_weights(plain.state_dict(), extended.state_dict())
    assert extended.held_out_losses["loss"] == plain.held_out_losses["loss"]


@pytest.mark.parametrize("counted", [True, False])
def test_each_term_is_divided_by_its_own_weight_over_all_micro_batches(data, counted):
    class Compare(Callback):
        def on_train_batch_start(self, _, model, batch, __):
            (denoise, a), (decode, b), (extra, c) = model(batch).values()
            self.loss = (denoise + decode) / (a + b) + extra / (c if counted else a + b)
            self.gradients = torch.autograd.grad(self.loss, list(model.parameters()))

        def on_before_optimizer_step(self, _, model, __):
            torch.testing.assert_close([weight.grad for weight in model.parameters()], list(self.gradients))

    compare = Compare()
    model = trained(data, compare, objective=SecondPass(counted=counted), micro_batch_size=2, max_gradient_norm=1e9)
    assert model.steps.latest()["loss"] == pytest.approx(compare.loss.item())


class Counting(Callback):
    """Counts the operations that the training steps really run, without the optimizer's."""

    def __init__(self):
        self.counter, self.total = FlopCounterMode(display=False), 0

    def on_train_batch_start(self, *_):
        self.counter.__enter__()

    def on_before_optimizer_step(self, *_):
        self.total += self.counter.get_total_flops()
        self.counter.__exit__(None, None, None)


class Late(SecondPass):
    """Its second pass begins with the third step of 10 rows."""

    def forward(self, network, x, batch, draws):
        if batch.slot[0] >= 20:
            return super().forward(network, x, batch, draws)
        return Objective.forward(self, network, x, batch, draws) | {"extra": (x.new_zeros(()), x.new_zeros(()))}


def test_the_operations_are_those_that_ran(monkeypatch):
    monkeypatch.setattr("elf_lightning.training.module.STEPS_PER_COUNT", 2, raising=False)
    with sdpa_kernel(SDPBackend.MATH):
        model = trained(new_data(10), counting := Counting(), steps=4, objective=Late())
    assert model.describe().cost["operations"] == pytest.approx(counting.total, rel=0.01)
