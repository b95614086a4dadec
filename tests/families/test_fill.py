"""Families that skip the fill learn what they would with it."""

from types import SimpleNamespace

import pytest
import torch

from elf_lightning.core.losses import total
from elf_lightning.data.layout import Layout
from elf_lightning.families.autoregressive import ARFamily
from elf_lightning.families.common.rows import cross_entropy, predicted
from elf_lightning.families.common.transformer import Shape
from elf_lightning.families.mdlm import MDLMFamily
from elf_lightning.families.span_corruption import SpanCorruptionFamily
from elf_lightning.families.span_corruption.network import EncoderShape
from elf_lightning.families.span_corruption.objective import Corrupted
from elf_lightning.layers.positions import padded_size
from elf_lightning.training.module import LanguageModel
from tests.families import standins as s
from tests.recorded import T5_SPECIAL

AR = ARFamily(Shape(2, 16, 2, neighbours=2, restart_positions=True))


def assert_same_gradients(network, loss, expected):
    s.close(loss, expected.detach())
    weights = list(network.parameters())
    for ours, theirs in zip(torch.autograd.grad(loss, weights), torch.autograd.grad(expected, weights), strict=True):
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)


def test_ar_computes_no_fill_and_no_output_for_a_source():
    network, batch, rows = s.random_network(AR), s.random_rows(length=20), []
    network.blocks.source_spacing.fill_(0.7)
    whole = network(network.shifted(batch.tokens), batch.is_source)
    expected = cross_entropy(network, whole, batch.tokens, predicted(batch).float())
    for block in network.blocks:
        block.mlp.register_forward_pre_hook(lambda _, inputs: rows.append(inputs[0].shape[:-1].numel()))
    assert_same_gradients(network, total(AR.losses(network, batch, 0, 0))[0], expected)
    assert rows == [batch.is_valid.sum(), predicted(batch).sum()]


def test_rows_without_a_target_leave_no_weight_out_of_the_graph():
    network = s.random_network(AR)
    loss, weight = total(AR.losses(network, Layout(6, 4).batch([([5, 1], [])], [0], [0], T5_SPECIAL), 0, 0))
    loss.backward()
    assert loss == weight == 0 and not any(tensor.grad.any() for tensor in network.parameters())


def test_span_corruption_reads_up_to_its_longest_row(monkeypatch):
    family, batch, lengths = SpanCorruptionFamily(EncoderShape(1, 16, 2)), s.random_rows(length=40), []
    network = s.random_network(family)
    network.register_forward_pre_hook(lambda _, inputs: lengths.append((inputs[0].shape[1], inputs[2].shape[1])))
    loss = total(family.losses(network, batch, 0, 0))[0]
    monkeypatch.setattr(Corrupted, "without_fill", lambda rows, _: rows)
    assert_same_gradients(network, loss, total(family.losses(network, batch, 0, 0))[0])
    assert lengths == [(12, 3), (40, 9)]


@pytest.mark.parametrize(("family", "rows"), [(AR, [[2, 4, 0], [3, 1]]), (MDLMFamily(), [[0, 1, 2], [3, 4]])])
def test_alike_lengths_share_a_pass_where_fill_is_skipped(family, rows):
    model = SimpleNamespace(family=family, micro_batch_size=3)
    assert [part.slot.tolist() for part in LanguageModel.micro_batches(model, s.random_rows(), "cpu")] == rows


def test_a_gpu_gets_few_sizes():
    assert {padded_size(size, 56, torch.device("cuda")) for size in range(5, 57)} == {16, 32, 56}
