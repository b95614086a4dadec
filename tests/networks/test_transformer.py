import pytest
import torch
from torch.nn import functional as F

from elf_lightning import load_experiment
from elf_lightning.layers import linear, unembedding
from elf_lightning.networks import Architecture, Network
from tests.recorded import error, recorded, reference_pipeline


@torch.no_grad()
def test_both_heads_match_the_authors():
    values, network = recorded("network"), reference_pipeline().network
    order = values["decode"].int().argsort()
    n = int((~values["decode"]).sum())
    x, features = network(*(values[name][order] for name in ("z", "self_cond", "t", "guidance")), n)
    assert 0 < n < len(order)
    assert error(x, values["x_pred"][order[:n]]) < 1e-4
    assert error(network.unembedding(features), values["logits"][order[n:]]) < 1e-4


def parameters(experiment):
    architecture = load_experiment(experiment).model.family.architecture
    return sum(p.numel() for p in Network.without_weights(architecture, 512, 32100).parameters())


def test_parameter_counts_are_the_papers():
    assert [parameters(f"owt/elf_{size}") for size in "bml"] == [104_579_940, 342_540_036, 652_103_332]
    assert round(parameters("ablations/adaln_zero") / 1e6) == 148


def test_initial_weights_follow_the_method():
    network = Network(Architecture(1, 256, 4), 64, torch.arange(50))
    assert not network.denoise_head.weight.any()
    assert all(not p.any() for name, p in network.named_parameters() if name.endswith("bias"))
    for weight in network.conditioning.time.first.weight, network.conditioning.mode_tokens:
        assert weight.std().item() == pytest.approx(0.02, rel=0.15)
    assert network.blocks[0].attention.qkv.weight.abs().max().item() == pytest.approx((6 / 1024) ** 0.5, rel=0.01)


def test_cross_entropy_in_chunks_equals_torchs(monkeypatch):
    monkeypatch.setattr(unembedding, "_chunk_rows", lambda *_: 3)
    layer = unembedding.Unembedding(8, torch.tensor([0, 1, 2, 10, 20]), unknown_id=2)
    features, weights = torch.randn(7, 8, requires_grad=True), torch.rand(7)
    ours = layer.loss(features, torch.tensor([0, 1, 10, 20, 20, 15, 99]), weights)
    plain = (F.cross_entropy(layer(features), torch.tensor([0, 1, 3, 4, 4, 2, 2]), reduction="none") * weights).sum()
    inputs = [features, layer.weight, layer.bias]
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(torch.autograd.grad(2 * ours, inputs), torch.autograd.grad(2 * plain, inputs))
    assert torch.equal(layer.best_tokens(features), layer.token_ids[layer(features).argmax(-1)])


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize(("inputs", "outputs"), [(96, 200), (200, 96)])
def test_the_onednn_product_equals_torchs(monkeypatch, inputs, outputs):
    monkeypatch.setattr(linear, "_ONEDNN_IS_FASTER", True)
    leaves = [torch.randn(shape, requires_grad=True) for shape in ((4, 130, inputs), (outputs, inputs), (outputs,))]
    ours, plain = (product(leaves[0][:, 2:], *leaves[1:]) for product in (linear.linear, F.linear))
    assert "OneDnn" in ours.grad_fn.name() and error(ours, plain) < 1e-5
    grad = torch.randn_like(plain)
    for own, right in zip(*(torch.autograd.grad(y, leaves, grad) for y in (ours, plain)), strict=True):
        assert error(own, right) < 1e-5


@torch.no_grad()
@pytest.mark.parametrize("rows", [(), (1,), (4,), (2, 3), (4, 1), (9,)])
def test_a_product_of_few_rows_is_the_usual_one(rows):
    x, weight, bias = torch.randn(*rows, 5), torch.randn(7, 5), torch.randn(7)
    torch.testing.assert_close(linear.linear(x, weight, bias), x @ weight.T + bias)
