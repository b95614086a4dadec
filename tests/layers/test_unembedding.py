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
