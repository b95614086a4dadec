"""Tuning a text model on pairs and on instructions."""

import json
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Trainer

from elf_lightning import ElfError, LanguageModel, PairDataModule, Pipeline, load_experiment
from elf_lightning.core.network import TOKEN_IDS
from elf_lightning.inference.requests import Request
from elf_lightning.settings.flags import read_flag
from elf_lightning.settings.mappings import select, without
from elf_lightning.stages.job import Job
from elf_lightning.weights import authors, loader
from tests.data.test_instructions import chat
from tests.families.shipped import WRITERS, config_for
from tests.instruction_task import write_task
from tests.running import NO_SAMPLES, assert_same_run, checkpoint, elf, fit, records, refusal, report
from tests.test_docs import write_in_the_authors_format

BRIEF = ["--trainer.max_steps", 1, "--trainer.accelerator", "cpu", "--trainer.logger", "false", *NO_SAMPLES]
STILL = ["--model.optimizer.lr", 1e-12, "--model.optimizer.adam_lr", 1e-12]


def on_pairs(files):
    """Into German, whose tokens a model of the English text lacks."""
    data = ["--data.train", files / "train.jsonl", "--data.source_column", "target", "--data.target_column", "source"]
    return ["--config", "pairs", *data, "--data.length", 16, "--data.batch_size", 2]


def assert_starts_from(tuned, start):
    """Of a run that took no real step. A table of tokens may have grown."""
    before, after = (
        loader.load_weights(weights) if isinstance(weights, Path) else weights for weights in (start, tuned)
    )
    known = before.tensors.get(TOKEN_IDS, torch.arange(32100))
    places = torch.searchsorted(after.tensors[TOKEN_IDS], known)
    assert len(after.tensors[TOKEN_IDS]) > len(known)
    for name, tensor in before.tensors.items():
        grown = after.tensors[name]
        if not name.endswith("source_spacing"):
            torch.testing.assert_close(grown if grown.shape == tensor.shape else grown[places], tensor, msg=name)
    return after


@pytest.mark.parametrize("name", WRITERS)
def test_every_family_starts_from_all_its_weights_and_samples_as_for_pairs(name, files):
    small = ["--config", config_for(name), "--config", "smoke", "--data.length", 12]
    text = fit("text", "--config", "text", *small, "--data.train", files / "text.txt", *BRIEF)
    tuned = fit("tuned", *on_pairs(files), "--weights", text, *BRIEF, *STILL)
    settings = assert_starts_from(tuned, text).description.settings
    usual = load_experiment("pairs", config_for(name)).settings
    assert settings["sampler"] == usual["sampler"] and settings["evaluation"]["judge"] is None
    assert settings["model"].get("prompt_share") == usual["model"].get("prompt_share")
    assert settings["model"]["network"].get("source_depth") == usual["model"]["network"].get("source_depth")


def test_a_network_gains_only_what_has_no_effect_at_first_and_its_run_continues(files):
    flags = ["--config", "text", "--config", "baselines/ar", "--config", "smoke", "--data.train", files / "text.txt"]
    text = fit("text", *flags, *BRIEF)
    job = [*on_pairs(files), "--weights", text, *BRIEF, "--model.network.neighbours", 2]
    job += ["--model.network.restart_positions", "true"]
    whole = fit("whole", *job, "--trainer.max_steps", 2)
    assert checkpoint(whole)["state_dict"]["network.blocks.source_spacing"] > 0
    assert json.loads(checkpoint(whole)["elf"])["origin"] == loader.load_weights(text).fingerprint
    fit("parts", *job)
    assert_same_run(fit("parts", *job, "--trainer.max_steps", 2), whole)
    assert "does not fit" in refusal("fit", *job, "--model.network.depth", 2)
    assert "is a model for text" in refusal("validate", *on_pairs(files), "--weights", text)
    assert "is a model for pairs" in refusal("fit", *flags, "--weights", whole)

    model = LanguageModel.load_from_checkpoint(text)
    trainer = Trainer(accelerator="cpu", max_steps=1, logger=False, enable_checkpointing=False)
    trainer.fit(model, PairDataModule(files / "train.jsonl", length=32, batch_size=5))
    assert model.sampler.beams == 4


@pytest.mark.parametrize("overlays", [["laptop"], *(["tiny", f"baselines/{name}"] for name in ("ar", "mdlm"))])
def test_the_shipped_networks_for_text_can_become_those_for_pairs(overlays):
    text, pairs = (load_experiment(task, *overlays) for task in ("text", "pairs"))
    family = text.model.family
    fixed = [without(select(e.settings["model"], *family.defining), *family.optional_parts) for e in (text, pairs)]
    assert fixed[0] == fixed[1]


def test_the_authors_release_is_tuned_on_pairs(files, runs, monkeypatch):
    name = "embedded-language-flows/ELF-B-owt-torch"
    Path("release").mkdir()
    write_in_the_authors_format(runs["text"], "release/checkpoint_95085")
    Path("small.yaml").write_text(
        "extends: owt/elf_b\nmodel: {network: {depth: 1, width: 32, heads: 2, control_tokens: 1}}"
    )
    monkeypatch.setattr(loader, "_download", lambda _: Path("release"))
    monkeypatch.setitem(authors.RELEASES, name, "small.yaml")
    tuned = assert_starts_from(
        fit("tuned", *on_pairs(files), "--weights", name, *BRIEF, *STILL), loader.load_weights(name)
    )
    assert tuned.layout.has_source and tuned.tokenizer.is_lossless and not tuned.layout.paper_outputs
    assert tuned.description.settings["model"]["objective"]["decode_noise_scale"] == 1


def test_a_model_keeps_its_template(files, monkeypatch, no_pictures):
    asked, all_of = [], Request.all_of
    monkeypatch.setattr(Request, "all_of", lambda texts, *rest: asked.append(list(texts)) or all_of(texts, *rest))
    flags = ["--config", "instructions", "--config", "baselines/ar", "--config", "smoke", "--trainer.max_steps", 1]
    flags += ["--data.train", files / "train.jsonl", "--data.target_column", "target", "--data.length", 64]
    run = fit("run", *flags, "--data.source_length", 32, "--data.template", r"Q: {source}\nA:")
    assert [source.count("Q:") for source in asked[-1]] == [1]
    assert Job(["instructions"], weights="run").experiment().data.layout.template == r"Q: {source}\nA:"

    elf("export", "--weights", run, "--output", "export")
    Path("in.csv").write_text("n,Source\n1,der Hund\n")
    for given in ["--source", "der Hund"], ["--input", "in.csv"]:
        elf("generate", "--weights", "export", *given, "--output", "out.jsonl")
        assert asked[-1] == ["Q: der Hund\nA:"]
    assert records("out.jsonl")[0]["n"] == "1"

    pipeline, messages = Pipeline.from_pretrained("export"), chat("s:the", "u:der", "a:dog", "u:Hund")
    assert len(pipeline(messages)) == 1 and asked[-1] == ["the\nQ: der\nA: dog\nQ: Hund\nA:"]
    pipeline([messages[-1:], {"source": "Hund"}, "Hund", " "])
    assert asked[-1] == ["Q: Hund\nA:"] * 3 + [""]
    with pytest.warns(UserWarning, match="1 of 1 conversations lost"):
        pipeline([*messages[1:3] * 50, messages[-1]])
    assert asked[-1][0].endswith("dog\nQ: Hund\nA:")
    with pytest.raises(ElfError, match="the user must speak last"):
        pipeline(messages[:-1])


@pytest.mark.parametrize("template", ["{question}", "{a}: {b}", "[INST] {a} [/INST]", "${cost} # {a} "])
def test_a_templates_flag_is_text(template):
    assert Job(["instructions"], [read_flag("data.template", template)]).experiment().data.layout.template == template


@pytest.mark.slow
def test_a_laptop_text_model_learns_to_follow_instructions(shared):
    """It prints what docs/results.md has for the task `facts`, though from a text model that trained for less."""
    text = ["--config", "text", "--config", "laptop", "--data.train", shared / "tinystories", *NO_SAMPLES]
    start = fit("text", *text, "--model.schedule.max_operations", 1e13)
    job = ["--config", "instructions", "--config", "laptop", *write_task("."), "--evaluation.answer", "text"]
    job += ["--trainer.max_steps", 200, "--evaluation.num_samples", 300]
    runs = {"tuned": fit("tuned", *job, "--weights", start), "scratch": fit("scratch", *job)}
    exact = {name: report(run)["points"][0]["figures"]["exact_match"] for name, run in runs.items()}
    print(exact)
    assert exact["tuned"] > 80
