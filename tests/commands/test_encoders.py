"""Every character, and other encoders, from the command line."""

import json
from pathlib import Path

import pytest

from elf_lightning import Pipeline, TextDataModule
from elf_lightning.tokenizer import Tokenizer
from tests.running import NO_SAMPLES, elf, fit, refusal

GPT2 = "distilbert/distilgpt2"
TARGETS = {"oil": "Öl", "code": "if x:\n  {a}", "greeting": "Привет, мир", "poem": "one\n\ntwo\n"}


@pytest.mark.slow
def test_a_tiny_model_learns_to_write_any_character_exactly():
    rows = [{"source": source, "target": target} for source, target in TARGETS.items()] * 5
    Path("pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    flags = {
        "data": {"train": "pairs.jsonl", "hold_out": 0, "length": 16, "source_length": 3, "batch_size": 20},
        "model": {"network": {"depth": 2, "width": 128, "heads": 4}, "objective": {"drop_source_share": 0}},
        "trainer": {"max_steps": 500, "accelerator": "cpu", "log_every_n_steps": 1},
        "sampler": {"source_guidance": 1},
    }
    Path("small.yaml").write_text(json.dumps(flags))
    run = fit("run", "--config", "pairs", "--config", "tiny", "--config", "small.yaml", *NO_SAMPLES)
    assert Pipeline.from_pretrained(run)(list(TARGETS)) == list(TARGETS.values())


@pytest.fixture
def causal_model(files):
    """The tests' judge is a small GPT-2."""
    return files / "judge"


def test_an_encoder_brings_its_tokenizer_and_its_statistics_reach_the_export(jobs, causal_model):
    run = fit("run", *jobs["pairs"], "--model.embedder.name", causal_model, *NO_SAMPLES)
    elf("export", "--weights", run, "--output", "export")
    trained, exported = Pipeline.from_pretrained(run), Pipeline.from_pretrained("export")
    assert exported.tokenizer.extends(Tokenizer.load(GPT2)) and exported.tokenizer.is_lossless
    assert exported.family.measured() == trained.family.measured() and len(trained.family.measured()) == 2 * 8
    assert exported(["der Hund"]) == trained(["der Hund"])


def test_a_row_that_is_too_long_for_the_encoder_is_refused_before_the_data_is_read(jobs, causal_model):
    flags = ["--model.embedder.name", causal_model, "--data.length", 1025, "--data.cache_dir", "cache"]
    assert "at most 1024 positions" in refusal("fit", *jobs["text"], *flags) and not Path("cache").exists()


def test_a_table_takes_any_tokenizer(jobs):
    flags = ["--model.embedder", "LearnedTable", "--data.tokenizer", "distilbert/distilbert-base-uncased"]
    pipeline = Pipeline.from_pretrained(fit("run", *jobs["text"], *flags, *NO_SAMPLES))
    assert pipeline.tokenizer.special.eos == 102 and len(pipeline(num_samples=2)) == 2


@pytest.mark.parametrize("lossless", [True, False])
def test_only_a_stock_tokenizer_loses_characters_and_the_summary_names_them(lossless):
    rows = TextDataModule(["Öl and {x}"], hold_out=0, lossless=lossless).rows("train")
    assert any("'{}Ö'" in remark for remark in rows.remarks()) != lossless
