"""Prompts, gaps, rewriting and several outputs."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from elf_lightning import ELF, ElfError, Pipeline, Sampler, load_experiment
from elf_lightning.core.consensus import consensus
from elf_lightning.core.prompts import with_prompts
from elf_lightning.core.randomness import Purpose, row_rng
from elf_lightning.data.layout import Layout
from elf_lightning.inference.sampling import Writer
from elf_lightning.inference.templates import Prompt, Template, literal
from tests.recorded import T5_SPECIAL
from tests.running import NO_SAMPLES, checkpoint, elf, fit, records, refusal, report

pytestmark = pytest.mark.usefixtures("no_pictures")
PROMPTS = ["the  Öl {dog}", "<gap:3> sees a cat.<end>", "a <gap:1-6> under <gap:2> tree", "", "so \\<gap:2> it is "]


@pytest.fixture(scope="module")
def writer(runs):
    return Pipeline.from_pretrained(runs["text"], device="cpu")


def test_the_users_text_comes_back_exactly_in_any_batch(writer):
    texts = writer(PROMPTS, batch_size=5)
    shapes = [r"the  Öl \{dog\}.+", r".+ sees a cat\.", r"a .+ under .+ tree.*", r".+", r"so <gap:2> it is \S.*"]
    assert all(re.fullmatch(shape, text, re.S) for shape, text in zip(shapes, texts, strict=True)), texts
    assert writer(PROMPTS, batch_size=1) == texts


def test_a_gap_has_its_tokens_and_a_range_varies_with_the_sample(writer):
    (batch,) = writer.stream(range(12), ["<gap:1-4> Zebra"] * 12, batch_size=12)
    texts = [[writer.tokenizer.decode([s.tokens[:n]])[0].rstrip(" ") + " Zebra" for n in range(5)] for s in batch]
    lengths = [
        [sample.text.startswith(text) for text in row].index(True) for sample, row in zip(batch, texts, strict=True)
    ]
    assert set(lengths) == {1, 2, 3, 4}


def test_a_text_that_ends_within_its_last_gap_does_not_go_on(writer):
    tokenizer = writer.tokenizer
    prompt, tokens = Prompt.of("the <gap:2>", tokenizer, 32), tokenizer.encode(["the dog", "cat"])
    assert prompt.text([*tokens[0], tokenizer.special.eos, *tokens[1]], tokenizer, False) == "the dog"


def test_a_prompt_and_its_guidance_change_the_sample(writer):
    def tokens(prompt, **sampler):
        return next(writer.stream([0], [prompt], sampler | {"steps": 4}))[0].tokens[3:]

    assert tokens("the red dog") != tokens("a small cat") != tokens("a small cat", source_guidance=9)


@given(st.lists(st.sampled_from(["<gap:2>", "\\", "<gap", "<end>", "a"])).map("".join))
def test_any_text_can_be_written_as_a_prompt(text):
    assert Template.parse(literal(text)) == Template([text], [], False)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--prompt", "dog " * 32], "leaves no room: it has 32 tokens, and the model's rows have 32"),
        (["--prompt", "dog <gap:2-40>"], "leaves no room"),
        *((["--prompt", f"a {gap} b"], "is no gap") for gap in ("<gap>", "<gap:0>", "<gap:x>", "<gap:5-2>", "<gap:2")),
        (["--prompt", "a<end> b"], "Nothing may follow <end>"),
        (["--rewrite", 0.5], "Rewriting needs a text"),
        (["--prompt", "a", "--rewrite", 2], "between 0 and 1"),
        (["--sampler.source_guidance", 3], "needs a source or a prompt"),
        (["--candidates", 0], "at least 1"),
    ],
)
def test_a_bad_prompt_gets_one_message(runs, flags, message):
    assert message in refusal("generate", "--weights", runs["text"], *flags)


def test_a_file_of_prompts_gives_several_outputs_for_each(runs, writer):
    Path("in.txt").write_text("the dog \r\na <gap:2> tree\n")
    elf("generate", "--weights", runs["text"], "--input", "in.txt", "--num_samples", 2, "--output", "out.jsonl")
    rows = records("out.jsonl")
    assert [row["prompt"] for row in rows] == ["the dog "] * 2 + ["a <gap:2> tree"] * 2
    assert [row["generated"] for row in rows] == writer(["the dog ", "a <gap:2> tree"], num_samples=2)
    assert len({row["generated"] for row in rows}) == 4


def test_candidates_give_their_consensus_and_count_their_passes(runs, monkeypatch):
    pipeline, drawn, draw = Pipeline.from_pretrained(runs["pairs"]), [], Writer.draw
    monkeypatch.setattr(Writer, "draw", lambda *a: drawn.extend(new := draw(*a)) or new)
    ((best,),) = pipeline.stream([0], ["ein Hund"], {"candidates": 5}, batch_size=2)
    texts = [sample.text for sample in drawn]
    assert len(set(texts)) == 5 and best.text == texts[consensus(texts)] and best.passes == 5 * 5
    assert pipeline("ein Hund") == texts[:1] and pipeline("ein Hund", candidates=5) == [best.text]
    flags = ["--evaluation.sweep", "{candidates: [3], noise_scale: [0.5]}", "--trainer.default_root_dir", "run"]
    elf("test", "--weights", runs["pairs"], *flags)
    assert [point["figures"]["passes"] for point in report("run")["points"]] == [5, 15]


def test_without_starting_noise_the_ode_has_one_answer(runs):
    pipeline = Pipeline.from_pretrained(runs["pairs"])
    answers = [pipeline("ein Hund", num_samples=3, sampler=Sampler(noise_scale=s, time_grid="uniform")) for s in (0, 1)]
    assert list(map(len, map(set, answers))) == [1, 3]


def test_predicting_refuses_a_batch_of_columns(runs):
    with pytest.raises(ElfError, match="not as dict"):
        ELF.load_from_checkpoint(runs["text"] / "checkpoints/last.ckpt").predict_step({"prompt": ["the dog"]})


def test_rewriting_at_1_leaves_only_the_length(writer):
    first, second = "the red dog sees the cat", "the man sees the small tree"
    assert writer([first], rewrite=1.0) == writer([second], rewrite=1.0) != writer([first], rewrite=1.0, seed=1)
    assert writer([first], rewrite=0.01) != writer([second], rewrite=0.01)


def test_hidden_tokens_reach_neither_the_given_embeddings_nor_a_sample(writer):
    """Two rows differ only where they are hidden. In training, the network is told the given positions' embeddings."""
    family, network, layout = writer.family, writer.network, writer.layout
    rows = with_prompts(layout.batch([([], range(100, 120))] * 16, range(16), range(16), T5_SPECIAL), 1.0, 0)
    other = replace(rows, tokens=torch.where(rows.is_source, rows.tokens, 777))
    inputs = []
    hook = network.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[:2]))
    for batch in rows, other:
        draws = family.objective.draw(batch, 0, 512, network.device)
        at_pure_noise = replace(draws, times=draws.times * 0, decode=draws.decode & False)
        family.objective(network, family.embedder(network, batch, draws.drop_source), batch, at_pure_noise)
    hook.remove()
    half = len(inputs) // 2
    assert half and all(map(torch.equal, sum(inputs[:half], ()), sum(inputs[half:], ())))
    sampled = (
        family.sample(
            network, batch, Sampler(2, source_guidance=2), [row_rng(Purpose.SAMPLING, 0, i) for i in range(16)]
        )
        for batch in (rows, other)
    )
    with torch.no_grad():
        assert torch.equal(*sampled)


def test_a_share_of_the_rows_get_a_prefix_or_gaps_and_keep_something_to_learn():
    plain = Layout(24).batch([([], range(5, 25))] * 2000, range(2000), range(2000), T5_SPECIAL)
    rows = with_prompts(plain, 0.3, 0)
    prompted = rows.is_source[rows.is_source.any(1)].int()
    is_prefix = (prompted.diff() <= 0).all(1)
    assert len(prompted) / 2000 == pytest.approx(0.3, abs=0.03) and 0.45 < is_prefix.float().mean() < 0.65
    assert rows.in_loss.any(1).all() and torch.equal(rows.in_loss | rows.is_source, plain.is_valid)
    assert torch.equal(with_prompts(plain[torch.arange(7, 30)], 0.3, 0).is_source, rows.is_source[7:30])


def test_the_users_text_trains_for_prompts_and_the_papers_does_not():
    shares = {
        name: load_experiment(name).model.family.prompt_share for name in ("text", "quickstart", "owt/elf_b", "pairs")
    }
    assert shares == {"text": 0.3, "quickstart": 0.3, "owt/elf_b": 0, "pairs": 0}


def test_kept_embeddings_follow_the_prompts(jobs):
    flags = [*jobs["text"], "--model.prompt_share", 0.9, "--trainer.max_steps", 2, *NO_SAMPLES]
    kept, plain = (checkpoint(fit(f"run{gb}", *flags, "--model.embedding_cache_gb", gb))["ema"] for gb in (1, 0))
    torch.testing.assert_close(kept["denoise_head.weight"], plain["denoise_head.weight"], rtol=0, atol=2e-3)


def test_an_evaluation_scores_continuations_after_their_own_prompt_and_another(runs):
    elf("test", "--weights", runs["text"], "--evaluation.prompt_tokens", 3, "--trainer.default_root_dir", "run")
    metrics, samples = (
        json.loads(Path("run/metrics.json").read_text()),
        records(next(Path("run").glob("samples/*/*.jsonl"))),
    )
    assert all(row["generated"].startswith(row["prompt"]) and 0 < len(row["prompt"].split()) <= 3 for row in samples)
    for figures in metrics, metrics["real"]:
        assert 1 < figures["continuation_ppl"] != figures["other_prompt_ppl"]
    with pytest.raises(ElfError, match="is for text"):
        elf("test", "--weights", runs["pairs"], "--evaluation.prompt_tokens", 3, "--trainer.default_root_dir", "no")
