"""What is ELF-CE's own. The conformance test covers resuming, exports, prompts and several ranks."""

import random
from dataclasses import replace
from functools import partial
from tempfile import mkdtemp

import pytest
import torch

from elf_lightning import PairDataModule, Pipeline, load_experiment
from elf_lightning.core.losses import total
from elf_lightning.core.passes import counting_passes
from elf_lightning.core.sampling import Extras
from elf_lightning.core.watching import watching
from elf_lightning.data.layout import Layout
from elf_lightning.families.elf_ce import ELFCEFamily
from elf_lightning.families.elf_ce.network import ELFCEShape
from elf_lightning.families.elf_ce.room import Room
from elf_lightning.families.elf_ce.sampler import ELFCESampler, Shortlist
from elf_lightning.layers import chunked
from elf_lightning.layers.compilation import accelerate
from elf_lightning.networks import GaussianTable, LearnedTable
from elf_lightning.weights.model import empty_network
from tests.families import standins as s
from tests.running import NO_SAMPLES, fit

WORDS = ["the", "dog", "cat", "man", "house", "tree", "red", "small"]
PLAIN = {"model.embedder": "GaussianTable", "model.embedder.width": 32}


def random_model(room=(0.5, 3.0)):
    family = ELFCEFamily(ELFCEShape(2, 16, 2), GaussianTable(8))
    family.room, network = Room(*room), s.random_network(family)
    network.table.normal_(), network.blocks.source_spacing.fill_(0.7)
    return family, network


def gradient(family, network, parts):
    network.zero_grad()
    sums = torch.stack([torch.stack(total(family.losses(network, part, 0, 0))) for part in parts]).sum(0)
    sums[0].backward()
    return torch.cat([sums.detach(), *(weight.grad.flatten() for weight in network.parameters())])


@torch.no_grad()
def sample(family, network, batch, extras=Extras(), **settings):  # noqa: B008 (frozen)
    with counting_passes(network, len(batch)) as counter:
        tokens = family.sample_with(network, batch, ELFCESampler(steps=3, **settings), s.rngs_of(batch), extras)
    return tokens, counter.passes()


def test_a_row_depends_neither_on_its_batch_nor_on_the_chunks(monkeypatch):
    (family, network), batch = random_model(), s.random_rows()
    together, tokens = (
        gradient(family, network, [batch]),
        sample(family, network, batch, nearby_penalty=9, shortlist=9, missing_bonus=2)[0],
    )
    monkeypatch.setitem(chunked.NUMBERS_AT_A_TIME, "cpu", 40)
    s.close(gradient(family, network, batch.split(1)), together)
    alone = [sample(family, network, row, nearby_penalty=9, shortlist=9, missing_bonus=2)[0] for row in batch.split(1)]
    assert torch.equal(torch.cat(alone), tokens)


def test_it_compiles_whole_and_runs_in_bf16_with_checkpointing(monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager", fullgraph=True))
    (family, network), batch = random_model(), s.random_rows()
    family.objective = replace(family.objective, self_cond_share=0)
    plain = gradient(family, network, [batch])
    accelerate(network, bf16=True, compile_blocks=True, checkpoint_activations=True)
    assert (gradient(family, network, [batch]) - plain).norm() < 0.05 * plain.norm()
    torch.compiler.reset()


def test_an_output_that_fills_its_room_is_drawn_again_and_its_source_is_computed_once():
    (family, network), batch, calls = random_model(room=(0, 2)), s.random_rows(sources=(3, 10)), []
    network.source_blocks.register_forward_hook(lambda *_: calls.append("source"))
    network.blocks[0].attention_norm.register_forward_hook(lambda *_: calls.append("norm"))
    network.unembedding.bias.data[network.eos_class] = -100
    tokens, passes = sample(family, network, batch)
    assert passes == [4 * 3, 2 * 3]  # rooms of 2, 4, 8 and 11, and of 2 and 4
    assert not (tokens == network.special.eos)[~batch.is_source].any()
    assert calls.count("source") == 1 and calls.count("norm") == 4 * (3 + 1)
    network.unembedding.bias.data[network.eos_class] = 100
    assert sample(family, network, batch)[1] == [3, 3]


def test_a_shortlist_keeps_a_row_to_that_many_tokens_and_a_whole_one_changes_nothing():
    (family, network), batch = random_model(room=(0, 14)), s.random_rows()
    plain, whole, short = (sample(family, network, batch, shortlist=size)[0] for size in (0, 99, 2))
    assert torch.equal(plain, whole) and not torch.equal(plain, short)
    assert all(len({*row[free].tolist(), 1}) <= 2 for row, free in zip(short, ~batch.is_source, strict=True))


@torch.no_grad()
def test_a_word_that_the_first_pass_expected_and_the_row_has_lost_gets_the_bonus():
    _, network = random_model()
    network.unembedding.weight.copy_(torch.eye(*network.unembedding.weight.shape)), network.unembedding.bias.zero_()
    is_source = torch.tensor([[True, False, False]])
    context = network.context(torch.zeros(1, 16), is_source, ~is_source)
    first, later = torch.zeros(2, 2, 16)
    first[:, [5, 6]] = 30  # both words, in either place
    later[:, 5], later[:, 6] = torch.tensor([40, 30]), 29  # one of them twice
    chosen = []
    for bonus in 0, 2:
        shortlist = Shortlist(network, context, 4, bonus)
        shortlist(first)
        chosen.append(shortlist(later)[1][:, 0].tolist())
    assert chosen == [[5, 5], [5, 6]]
    with pytest.raises(ValueError, match="needs a shortlist"):
        ELFCESampler(missing_bonus=1)


def test_the_temperature_falls_evenly():
    sampler = ELFCESampler(steps=3, temperature=0.4, cooling=3)
    assert [sampler.temperature_at(step) for step in range(3)] == pytest.approx([1.2, 0.8, 0.4])


def test_of_two_equal_neighbours_the_less_certain_takes_its_second_choice():
    classes = torch.tensor([[5, 6], [5, 7], [5, 8], [1, 9], [1, 9]])
    log_p = torch.tensor([[0.9, 0.1], [0.6, 0.4], [0.55, 0.45], [0.9, 0.1], [0.8, 0.2]]).log()
    sampler, is_adjacent = ELFCESampler(repeat_penalty=3), torch.tensor([True, False, True, True])
    assert sampler.adjusted(log_p, classes, torch.tensor(1), is_adjacent).argmax(1).tolist() == [0, 1, 0, 0, 0]


def test_a_word_goes_to_the_surest_of_the_nearby_positions_of_its_row():
    classes = torch.tensor([[5, 6], [7, 8], [9, 5], [5, 4], [5, 4]])
    log_p = torch.tensor([[0.6, 0.4], [0.9, 0.1], [0.1, 0.9], [0.6, 0.4], [0.55, 0.45]]).log()
    logits = ELFCESampler(nearby_penalty=2).apart(log_p, classes, torch.tensor(1), torch.tensor([0, 0, 0, 1, 1]))
    assert (log_p - logits).flatten().tolist() == pytest.approx([2 * 0.9] + [0] * 9)


def test_a_trajectory_ends_in_the_sample_and_given_noise_starts_it():
    (family, network), batch, steps = random_model(room=(0, 14)), s.random_rows(), []
    with watching(lambda tokens, _: steps.append(tokens())):
        for rows in batch, replace(batch, index=batch.index + 9):
            sample(family, network, rows, Extras(torch.randn(5, 14, 8, generator=torch.Generator().manual_seed(0))))
        sample(family, network, batch)
    assert len(steps) == 3 * 3 and torch.equal(steps[-1], sample(family, network, batch)[0])
    assert torch.equal(steps[0], steps[3])


def prepared(pairs, **settings):
    settings = PLAIN | {"data.train": pairs, "data.validation": pairs[:4], "data.length": 96} | settings
    experiment = load_experiment("pairs", "elf_ce", "smoke", settings={"data.source_length": 48} | settings)
    experiment.model.bind_data(experiment.data, training=True)
    return experiment


@pytest.mark.parametrize(("source", "target", "slope"), [(8, 1, 1 / 8), (1, 3, 3)])
def test_the_room_and_the_spacing_come_from_the_data(source, target, slope):
    model = prepared(
        [(" ".join(["dog"] * source * n), " ".join(["cat"] * target * n)) for n in [1, 2, 3, 4, 5] * 4]
    ).model
    assert model.family.room == pytest.approx((slope, 1 - slope))  # each side ends in an EOS
    assert model.network.blocks.source_spacing.item() == pytest.approx((3 * target + 1) / (3 * source + 1))


def test_every_token_has_a_row_and_fine_tuning_keeps_the_known_ones():
    experiment = prepared([("ein Hund", "the dog")] * 8 + [("eine Katze", "a cat")], **{"model.table_tokens": 0})
    model, embedder = experiment.model, GaussianTable(32)
    known, table = model.network.token_ids, model.network.table.mul_(2).clone()
    model.bind_data(PairDataModule([("Haus", "house")] * 5, [("a", "b")], length=96, batch_size=5), training=True)
    network, is_new = model.network, ~torch.isin(model.network.token_ids, known)
    assert is_new.any() and torch.equal(network.table[~is_new], table)
    tokens = Layout(len(is_new)).batch([([], network.token_ids)], [0], [0], network.special)
    s.close(network.table * (1 + is_new[:, None]) / 2, embedder(network, tokens)[0])


def test_it_learns_targets_longer_than_their_sources():
    rng = random.Random(0)
    sources = [rng.sample(WORDS, rng.randint(1, 3)) for _ in range(200)]
    pairs = [(" ".join(words), " ".join(f"{word} and" for word in words)) for words in sources]
    settings = {"data.train": pairs, "data.validation": pairs[:4], "data.length": 16, "data.source_length": 4}
    settings |= {"model.network": {"depth": 1, "width": 32, "heads": 2, "source_depth": 0}, "data.batch_size": 16}
    settings |= {"trainer.max_steps": 120, "model.schedule.warmup_steps": 5, "evaluation.num_samples": 0}
    experiment = load_experiment("pairs", "laptop", settings=PLAIN | settings | {"model.optimizer.lr": 0.03})
    experiment.trainer(logger=False, accelerator="cpu").fit(experiment.model, experiment.data)
    outputs = experiment.model.pipeline()([source for source, _ in pairs[:40]])
    assert sum(output == target for output, (_, target) in zip(outputs, pairs, strict=False)) >= 36
    source, target = pairs[0]
    (best,) = next(experiment.model.pipeline().stream([source], candidates=3))
    assert (best.text, best.passes) == (target, 3 * 11)


def test_the_cache_of_an_encoder_changes_only_the_rounding(jobs):
    job = [*jobs["pairs"], "--config", "elf_ce", "--model.embedder.layer", 1, "--trainer.max_steps", 1, *NO_SAMPLES]
    plain, cached = (Pipeline.from_pretrained(fit(f"run{gb}", *job, "--model.embedding_cache_gb", gb)) for gb in (0, 1))
    s.close(cached.network.table, plain.network.table, 1e-3)
    assert cached.family.room == plain.family.room != ELFCEFamily().room


@pytest.mark.parametrize("name", ["owt", "wmt14", "xsum"])
def test_it_follows_a_papers_experiment_at_that_size(name):
    model = load_experiment(f"{name}/elf_b", "elf_ce").model
    network = empty_network(model.family, 32100, s.T5_SPECIAL)
    assert 109e6 < sum(weight.numel() for weight in network.parameters()) < 120e6 and model.vocabulary == "tokenizer"


def test_a_trained_embedder_is_refused():
    with pytest.raises(ValueError, match="not trained"):
        ELFCEFamily(embedder=LearnedTable())


def test_laptop_fits_its_steps_to_the_data_and_tells_of_overfitting(capsys):
    def steps_for(words, **settings):
        pairs = [(" ".join(WORDS[:words]), " ".join(WORDS[-words:]))] * 8
        settings |= {"data.train": pairs, "data.validation": [("the cat", "dog dog the dog")], "data.batch_size": 4}
        settings |= {"model.network": {"depth": 1, "width": 16, "heads": 2}, "evaluation.num_samples": 0}
        experiment = load_experiment("pairs", "laptop", settings=PLAIN | settings | {"model.schedule.warmup_steps": 0})
        trainer = experiment.trainer(
            logger=False, accelerator="cpu", val_check_interval=2, default_root_dir=mkdtemp(dir=".")
        )
        trainer.fit(experiment.model, experiment.data)
        return trainer.global_step, experiment.model.describe().cost["operations"]

    assert steps_for(8, **{"trainer.max_epochs": 5, "model.optimizer.adam_lr": 0.1})[0] == 5 * 2
    assert "by heart" in capsys.readouterr().out
    (short, spent), (long, _) = (steps_for(words, **{"model.schedule.max_operations": 5e6}) for words in (2, 8))
    assert short > 2 * long and spent == pytest.approx(5e6, rel=0.15)
