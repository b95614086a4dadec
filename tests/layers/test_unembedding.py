import pytest
import torch
from torch.nn import functional as F

from elf_lightning.layers import unembedding
from elf_lightning.layers.unembedding import Unembedding


@pytest.mark.parametrize("bf16, tolerance", [(False, 1e-5), (True, 0.02)])
@pytest.mark.parametrize("rows", [0, 1, 50])
def test_the_loss_and_its_gradients_are_those_of_plain_cross_entropy(bf16, tolerance, rows, monkeypatch):
    monkeypatch.setattr(unembedding, "_chunk_rows", lambda *_: 8)
    head, features = Unembedding(16, torch.arange(300), 2), (3 * torch.randn(rows, 16)).requires_grad_()
    head.bf16, tokens, weights = bf16, torch.randint(300, (rows,)), torch.rand(rows)
    ours = head.loss(features, tokens, weights)
    plain = (F.cross_entropy(head(features), tokens, reduction="none") * weights).sum()
    assert ours.item() == pytest.approx(plain.item(), rel=tolerance / 4)
    for found, wanted in zip(
        *(torch.autograd.grad(y, [features, *head.parameters()]) for y in (ours, plain)), strict=True
    ):
        assert (found - wanted).norm() <= tolerance * wanted.norm()


def _divergence(logits, teacher_logits):
    return F.kl_div(logits.log_softmax(-1), teacher_logits.float().softmax(-1), reduction="none").sum(-1)


@pytest.mark.parametrize("on_a_gpu, tolerance", [(False, 1e-5), (True, 0.03)])
def test_any_chunked_loss_is_one_graph_in_bf16_and_has_the_plain_gradients(on_a_gpu, tolerance, compiles, monkeypatch):
    monkeypatch.setattr(unembedding, "_chunk_rows", lambda *_: 4)
    torch.manual_seed(0)
    head, teacher = (Unembedding(16, torch.arange(30), 2) for _ in range(2))
    features, taught = torch.randn(21, 16, requires_grad=True), torch.randn(21, 16)
    head.bf16 = head.compiled = teacher.bf16 = on_a_gpu
    ours = head.chunked_loss(features, _divergence, lambda part: [teacher.target_logits(taught[part])])
    assert compiles["stats"]["unique_graphs"] == on_a_gpu and not compiles["graph_break"]
    plain = _divergence(head(features), teacher(taught)).sum()
    assert ours.item() == pytest.approx(plain.item(), rel=tolerance)
    gradients = (torch.autograd.grad(y, [features, *head.parameters()]) for y in (ours, plain))
    assert all((one - other).norm() <= tolerance * other.norm() for one, other in zip(*gradients, strict=True))
