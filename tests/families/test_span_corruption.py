import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from elf_lightning import Pipeline
from elf_lightning.core.losses import mean_loss
from elf_lightning.data.layout import Layout
from elf_lightning.families.span_corruption import CorpusEncoder, SpanCorruptionFamily
from elf_lightning.families.span_corruption.network import EncoderShape
from elf_lightning.families.span_corruption.objective import Spans
from elf_lightning.networks import Architecture, Network
from elf_lightning.runtime.errors import ElfError
from tests.recorded import T5_SPECIAL, error
from tests.running import NO_SAMPLES, assert_same_run, checkpoint, elf, fit

FAMILY = SpanCorruptionFamily(EncoderShape(1, 32, 2))


def counting(sizes, length):
    """Rows that count up from 10, and end with an EOS."""
    rows = [([], [*range(10, 10 + size), 1]) for size in sizes]
    return Layout(length).batch(rows, range(len(rows)), range(len(rows)), T5_SPECIAL)


@given(size=st.integers(0, 99), seed=st.integers(0, 9), share=st.floats(0, 0.5), mean_length=st.floats(1, 9))
def test_the_answers_restore_the_row(size, seed, share, mean_length):
    rows = Spans(share, mean_length).corrupt(counting([size], max(2, size + 1)), seed, T5_SPECIAL)
    inputs, answers = rows.inputs[rows.is_input].tolist(), rows.answers[rows.is_answer].tolist()
    spans = {}
    for token in answers[:-1]:
        spans[token] = [] if token < 0 else None
        spans[min(spans)] += [token] * (token >= 0)
    assert [token for kept in inputs for token in (spans[kept] if kept < 0 else [kept])] == [*range(10, 10 + size), 1]
    assert answers[-1] == 1 and not ((rows.inputs[0, 1:] < 0) & (rows.inputs[0, :-1] < 0)).any()


def test_the_defaults_hide_15_percent_in_spans_of_3():
    rows = Spans().corrupt(counting([1000], 1024), 0, T5_SPECIAL)
    assert (rows.answers >= 10).sum() == 150 and (rows.inputs < 0).sum() == 50


def test_it_learns_to_restore_spans_and_every_weight_takes_part():
    network = FAMILY.new_network(torch.arange(30), T5_SPECIAL)
    optimizer, losses = torch.optim.Adam(network.parameters(), 0.01), []
    rows = [([], [1]), *(([], [*[token] * 14, 1]) for token in range(10, 17))]
    for step in range(40):
        optimizer.zero_grad()
        batch = Layout(16).batch(rows, range(8), range(8 * step, 8 * step + 8), T5_SPECIAL)
        losses.append(mean_loss(FAMILY.losses(network, batch, 0, step)))
        losses[-1].backward()
        optimizer.step()
    assert all(weight.grad is not None for weight in network.parameters())
    assert losses[0] > 3 and losses[-1] < 0.1  # without the encoder, the first hidden token alone would cost 0.6


def test_the_corpus_encoder_keeps_a_source_apart_and_tells_new_tokens_apart():
    embedder, network = CorpusEncoder(1, 32, 2), Network(Architecture(1, 32, 2), 32, torch.arange(9))
    with pytest.raises(ElfError, match="has no weights"):
        embedder.tensors()
    embedder.load(FAMILY.new_network(torch.arange(30), T5_SPECIAL).state_dict())
    pairs = [([5, 6, 1], [7, 1]), ([5, 6, 1], [8, 9, 1]), ([3, 4, 1], [7, 1]), ([], [40, 1]), ([], [41, 1])]
    batch = Layout(8, 4).batch(pairs, range(5), range(5), T5_SPECIAL)
    embedder.measure(network, batch)
    x, dropped = embedder(network, batch), embedder(network, batch, torch.ones(5, dtype=torch.bool))
    assert (x[batch.is_valid].std(0, correction=0) - 1).abs().max() < 0.02
    assert error(x[1, :3], x[0, :3]) < 1e-5 and error(x[2, 3:], x[0, 3:]) > 0.01 and error(x[3, 0], x[4, 0]) > 0.1
    assert torch.equal(dropped[0, 3:], dropped[2, 3:])
    assert error(embedder.given(network, batch), x * batch.is_source[..., None]) < 1e-5
    with pytest.raises(ElfError, match=r"do not fit model\.embedder"):
        CorpusEncoder(2, 32, 2).load(embedder.tensors())


def test_one_command_trains_both_stages_and_the_model_carries_its_encoder(jobs):
    job = ["--config", "ablations/embedding_corpus_encoder", *jobs["pairs"], "--evaluation.paper_system", "null"]
    whole = fit("whole", *job, *NO_SAMPLES, "--trainer.max_steps", 5)
    first, frozen = checkpoint(whole / "first_stage"), checkpoint(whole)["frozen"]
    assert first["global_step"] == 3 and "frozen.blocks.0.mlp.up.weight" in frozen
    assert all(torch.equal(tensor, first["ema"].get(name[7:], tensor)) for name, tensor in frozen.items())
    assert not [name for name in frozen if "decoder" in name]

    fit("resumed", *job, *NO_SAMPLES, "--trainer.max_steps", 3)
    shutil.rmtree("resumed/first_stage")
    assert_same_run(fit("resumed", *job, *NO_SAMPLES, "--trainer.max_steps", 5), whole)

    elf("export", "--weights", whole, "--output", "export")
    sources = ["der Hund läuft", "ein Haus"]
    expected = Pipeline.from_pretrained(whole)(sources)
    shutil.rmtree(whole)
    assert Pipeline.from_pretrained("export")(sources) == expected and expected[0] != expected[1]
