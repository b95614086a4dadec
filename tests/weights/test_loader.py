import json
import os
import shutil
from pathlib import Path

import huggingface_hub
import pytest
import torch

from elf_lightning import Pipeline
from elf_lightning.settings.files import known_experiments
from elf_lightning.weights import authors
from tests.recorded import FOLDER, reference_pipeline
from tests.running import checkpoint, elf, fit, refusal

STORED = Path(__file__).parent / "stored"


def export(weights, folder="export", *flags):
    elf("export", "--weights", weights, "--output", folder, *flags)
    return Path(folder)


def edit_config(folder, change):
    content = json.loads((folder / "config.json").read_text())
    change(content)
    (folder / "config.json").write_text(json.dumps(content))
    return folder


@pytest.mark.parametrize("task", ["text", "pairs"])
def test_a_checkpoint_and_its_export_write_the_same_at_any_batch_size(runs, files, task):
    folder = export(runs[task] / "checkpoints/last.ckpt")
    assert {path.name for path in folder.iterdir()} == {
        "model.safetensors",
        "config.json",
        "tokenizer.json",
        "README.md",
    }
    assert str(files.parent) not in (folder / "config.json").read_text() + (folder / "README.md").read_text()
    request = {"num_samples": 5} if task == "text" else {"sources": ["ein Hund", "der Baum unter Haus", "rot"]}
    texts = Pipeline.from_pretrained(runs[task], device="cpu")(**request)
    assert any(texts)
    assert all(
        Pipeline.from_pretrained(folder, device="cpu")(**request, batch_size=size) == texts for size in (1, 2, 8)
    )


def test_an_export_can_be_tested_and_fine_tuned(runs, files):
    folder = export(runs["pairs"])
    elf("test", "--weights", folder, "--data.test", files / "validation.jsonl")
    assert json.loads(Path("runs/export-test/metrics.json").read_text())["protocol"]["samples"] == 7
    assert checkpoint(fit("tuned", "--weights", folder, "--data.train", files / "train.jsonl"))["global_step"] == 8


def test_an_export_never_replaces_anything(runs):
    Path("mine").mkdir(), Path("mine/notes").write_text("precious")
    assert "already exists" in refusal("export", "--weights", runs["text"], "--output", "mine")
    assert [path.name for path in Path().rglob("*")] == ["mine", "notes"]


def test_the_authors_checkpoint_exports_and_then_needs_no_config():
    folder = export(FOLDER / "checkpoint_7", "export", "--config", FOLDER / "checkpoint_7.yaml")
    assert Pipeline.from_pretrained(folder, device="cpu")(num_samples=2) == reference_pipeline()(num_samples=2)


@pytest.mark.parametrize("version", ["format-1", "format-2", "format-3"])
@pytest.mark.parametrize("name", ["checkpoint.ckpt", "export"])
def test_files_of_each_format_still_open_and_write_what_they_did(version, name):
    pipeline = Pipeline.from_pretrained(STORED / version / name, device="cpu")
    assert pipeline(num_samples=3) == (STORED / version / "samples.txt").read_text().splitlines()


@pytest.mark.parametrize("version", ["format-1", "format-2", "format-3"])
def test_a_checkpoint_of_each_format_still_resumes(version):
    run = fit("run", "--ckpt_path", STORED / version / "checkpoint.ckpt", "--trainer.max_steps", 42)
    assert checkpoint(run)["optimizer_states"][0]["param_groups"][0]["step"] == 42


def test_fine_tuning_a_model_of_format_1_adds_the_byte_tokens():
    Path("new.txt").write_text("Öl {x}\n\n" * 99)
    flags = ["--config", "text", "--data.train", "new.txt", "--data.length", 32, "--data.batch_size", 2]
    flags += ["--trainer.max_steps", 1, "--evaluation.quality", "auto"]
    tuned = Pipeline.from_pretrained(fit("run", "--weights", STORED / "format-1/export", *flags))
    (ids,) = tuned.tokenizer.encode(["Öl {x}\n\n"])
    assert tuned.tokenizer.decode([ids]) == ["Öl {x}\n\n"] and set(ids) <= set(tuned.network.token_ids.tolist())


@pytest.fixture
def hub(monkeypatch):
    """Serves ./hub/OWNER/NAME as that model of the hub, and copies only the files that are asked for."""

    def download(name, allow_patterns, local_files_only=False):
        if local_files_only:
            raise FileNotFoundError(name)
        Path("downloads").mkdir(exist_ok=True)
        for file in allow_patterns:
            shutil.copy(Path("hub", name, file), "downloads")
        return "downloads"

    monkeypatch.setattr(
        huggingface_hub.HfApi, "list_repo_files", lambda _, name: [p.name for p in Path("hub", name).iterdir()]
    )
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)


def test_a_release_needs_no_config_and_its_highest_step_is_taken(hub, monkeypatch):
    name = "embedded-language-flows/ELF-B-owt-torch"
    assert len(authors.RELEASES) == 6 and set(authors.RELEASES.values()) <= set(known_experiments())
    monkeypatch.setitem(authors.RELEASES, name, str(FOLDER / "checkpoint_7.yaml"))
    (folder := Path("hub", name)).mkdir(parents=True)
    content = torch.load(FOLDER / "checkpoint_7")
    torch.save(
        content | {"ema_params1": {f"_orig_mod.{k}": t for k, t in content["ema_params1"].items()}},
        folder / "checkpoint_10",
    )
    (folder / "checkpoint_9").write_text("older")
    assert Pipeline.from_pretrained(name, device="cpu")(num_samples=2) == reference_pipeline()(num_samples=2)
    assert [path.name for path in Path("downloads").iterdir()] == ["checkpoint_10"]


def test_an_uploaded_export_loads_by_its_hub_name(hub, runs):
    export(runs["text"], "hub/someone/model")
    assert Pipeline.from_pretrained("someone/model")() == Pipeline.from_pretrained(runs["text"])()


def test_a_revision_is_asked_for_and_a_failed_download_names_its_cause(monkeypatch):
    def download(name, allow_patterns, revision, local_files_only=False):
        if not local_files_only:
            raise ConnectionError(f"403 Client Error.\n\nAccess to {name} at {revision} is gated.")
        return "."  # the failed attempt has left an empty snapshot

    monkeypatch.setattr(huggingface_hub.HfApi, "list_repo_files", lambda *_, revision: ["model.safetensors"])
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert "Access to someone/model at v2 is gated" in refusal("generate", "--weights", "someone/model@v2")


def test_a_hub_name_without_a_network(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert "cannot be downloaded" in refusal("generate", "--weights", "someone/model")


def test_files_that_are_not_whole_checkpoints(runs):
    content = (runs["text"] / "checkpoints/last.ckpt").read_bytes()
    middle = len(content) // 3
    Path("cut.ckpt").write_bytes(content[:middle])
    Path("flipped.ckpt").write_bytes(content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :])
    Path("notes.ckpt").write_text("hello")
    torch.save({"weight": torch.ones(1)}, "other.ckpt")
    os.truncate(export(runs["text"]) / "model.safetensors", 5000)
    for name in "cut.ckpt", "flipped.ckpt", "export":
        assert f"{name} is truncated or damaged" in refusal("generate", "--weights", name)
    for name in "notes.ckpt", "other.ckpt":
        assert "is not a checkpoint" in refusal("generate", "--weights", name)


def test_weights_that_do_not_fit_the_config(runs, jobs):
    assert "such as --config owt/elf_b" in refusal("generate", "--weights", FOLDER / "checkpoint_7")
    message = refusal("generate", "--weights", FOLDER / "checkpoint_7", "--config", "owt/elf_b")
    assert "'inputs.narrow.weight' is (8, 16) in the weights and (128, 512) in the config" in message
    assert "of the family ELF, not of AR" in refusal("fit", "--weights", runs["text"], "--config", "baselines/ar")
    Path("flan.yaml").write_text("model: {embedder: {name: google/flan-t5-small}}")
    assert "model.embedder.name" in refusal("generate", "--weights", runs["pairs"], "--config", "flan.yaml")
    assert "a model for pairs, but the experiment is for text" in refusal(
        "fit", *jobs["text"], "--weights", runs["pairs"]
    )


def test_a_newer_format(runs):
    folder = edit_config(export(runs["text"]), lambda content: content.update(format_version=99, new_field=1))
    assert "format version 99" in refusal("generate", "--weights", folder)


class Touch:
    def __reduce__(self):
        return os.mkdir, ("touched",)


def test_a_pickle_runs_no_code():
    torch.save({"params": {}, "extra": Touch()}, "checkpoint_1")
    assert "asks to run code" in refusal("generate", "--weights", "checkpoint_1", "--config", "owt/elf_b")
    assert not Path("touched").exists()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"class_path": "planted.Thing"}, "may not run code"),
        ("planted.Thing", "may not run code"),
        ({"class_path": "SeparateDecoder", "depth": "${oc.env:HOME}"}, "not '${oc.env:HOME}'"),
    ],
)
def test_stored_settings_import_nothing(runs, monkeypatch, value, message):
    Path("planted.py").write_text("import os; os.mkdir('touched')")
    monkeypatch.syspath_prepend(".")
    folder = edit_config(
        export(runs["text"]), lambda content: content["settings"]["model"]["network"].update(decoder=value)
    )
    assert all(message in refusal(command, "--weights", folder) for command in ("generate", "test", "fit"))
    assert not Path("touched").exists()
