"""Hub sets, read by the real libraries from a stand-in server."""

import json
from pathlib import Path

import datasets
import pyarrow
import pytest
from huggingface_hub import HfFileSystem, constants
from pyarrow import parquet

from elf_lightning import ElfError
from elf_lightning.data.modules import PairDataModule, TextDataModule
from elf_lightning.data.paper import WMT14, OpenWebText, XSum
from elf_lightning.stages.experiment import load_experiment
from elf_lightning.tokenizer import T5_SMALL, Tokenizer
from tests.data.stand_in import serving
from tests.running import elf, fit, records

DOCUMENTS = [f"The dog number {i} runs.\nIt sees Öl.\n\nThen the cat sleeps under a tree." for i in range(60)]
FOREVER = [503] * 10_000


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    """The folder of a T5 with T5-small's tokenizer and hardly any weights."""
    from transformers import T5Config, T5EncoderModel

    folder = tmp_path_factory.mktemp("t5")
    T5EncoderModel(T5Config(d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)).save_pretrained(folder)
    (folder / "tokenizer.json").write_text(Tokenizer.load(T5_SMALL).definition)
    return str(folder)


@pytest.fixture
def hub(t5, monkeypatch, tmp_path):
    yield from serving(monkeypatch, tmp_path)


def go_offline(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)


def publish(name, splits, config="default", folder="data", files=3):
    """Parquet files and a card, as the hub holds a set. The training split takes several files."""
    Path("hub", name, folder).mkdir(parents=True, exist_ok=True)
    for split, rows in splits.items():
        count = files if split == "train" else 1
        for i in range(count):
            table = pyarrow.Table.from_pylist(rows[i * len(rows) // count : (i + 1) * len(rows) // count])
            parquet.write_table(table, f"hub/{name}/{folder}/{split}-{i:05}-of-{count:05}.parquet", row_group_size=7)
    patterns = [{"split": split, "path": f"{folder}/{split}-*"} for split in splits]
    card = json.dumps([{"config_name": config, "data_files": patterns}])
    Path("hub", name, "README.md").write_text(f"---\nconfigs: {card}\n---\n")


def publish_text(documents=DOCUMENTS):
    publish("me/text", {"train": [{"text": text} for text in documents]})


def publish_the_papers():
    """With the real sets' flaws: OpenWebText has no validation split, and XSum has empty articles in each split."""
    sizes = {"train": range(60), "validation": range(60, 64), "test": range(64, 69)}
    publish("Skylion007/openwebtext", {"train": [{"text": text} for text in DOCUMENTS]}, "plain_text", "plain_text")
    pairs = {s: [{"translation": {"de": f"Hund {i}", "en": f"dog {i}"}} for i in own] for s, own in sizes.items()}
    publish("wmt/wmt14", pairs, "de-en", "de-en")
    articles = {
        split: [
            {"document": "" if i == own[1] else DOCUMENTS[i % 60], "summary": f"dog {i}", "id": str(i)} for i in own
        ]
        for split, own in sizes.items()
    }
    publish("EdinburghNLP/xsum", articles)


@pytest.mark.parametrize(
    ("experiment", "revision", "samples"),
    [("owt/elf_b", "79d93d78", 3), ("wmt14/elf_b", "b199e406", 5), ("xsum/elf_b", "7d4d486c", 5)],
)
def test_the_papers_experiments_run_after_an_outage_and_then_offline(
    hub, t5, files, monkeypatch, experiment, revision, samples
):
    publish_the_papers()
    job = ["--config", experiment, "--config", "smoke", "--trainer.accelerator", "cpu"]
    job += ["--data.tokenizer", t5, "--model.embedder.name", t5]
    job += ["--evaluation.judge", files / "judge"] if experiment.startswith("owt") else []
    hub.faults = {"train-00002": list(FOREVER)}
    with pytest.raises(ElfError, match=r"503.*continues after the last whole file"):
        elf("prepare", *job)
    hub.faults, hub.served = {}, []
    elf("prepare", *job)
    assert {commit[:8] for commit, _ in hub.served} == {revision}
    assert not any("train-00001" in name for _, name in hub.served)

    go_offline(monkeypatch)
    hub.served = []
    elf("test", "--weights", fit("run", *job), "--trainer.default_root_dir", "out")
    assert {len(records(file)) for file in Path("out").rglob("steps=*.jsonl")} == {samples} and not hub.served


def test_the_papers_modules_need_no_arguments(hub, t5):
    publish_the_papers()
    modules = [module(tokenizer=t5) for module in (OpenWebText, WMT14, XSum)]
    layouts = [(data.layout.length, data.layout.source_length, data.layout.paper_outputs) for data in modules]
    assert layouts == [(1024, 0, True), (128, 64, True), (1088, 1024, True)]
    assert not any(data.tokenizer.is_lossless for data in modules)
    assert modules[0].trained_share("validation") == 0 and not hub.served
    assert [len(data.rows("train")) for data in modules[1:]] == [60, 59]
    released = TextDataModule(DOCUMENTS, length=12, format=1, tokenizer=t5)
    assert OpenWebText(length=12, tokenizer=t5).rows("train").digest == released.rows("train").digest


def test_a_papers_experiment_replaces_only_the_data_settings_that_it_has():
    Path("mine.yaml").write_text("extends: pairs\ndata: {train: a.csv, length: 20, cache_dir: /scratch}\n")
    data = load_experiment("mine.yaml", "wmt14/elf_b").data
    assert isinstance(data, WMT14) and data.names["train"].startswith("wmt/")
    assert (data.layout.length, data.cache_dir) == (128, "/scratch")


@pytest.mark.parametrize("faults", [FOREVER, [503] * 8, ["cut"] * 3], ids=["lasting", "passing", "cut"])
def test_an_outage_changes_no_row(hub, t5, faults):
    publish_text()
    hub.faults = {"train-00001": list(faults)}
    settings = {"length": 50, "tokenizer": t5}
    if faults is FOREVER:
        with pytest.raises(ElfError, match="503"):
            TextDataModule("me/text", **settings).rows("train")
        hub.faults = {}
        (scratch,) = Path("cache").glob("*.tmp")
        with (scratch / "tokens.bin").open("ab") as file:
            file.write(b"as a kill leaves it")
    ours, right = (TextDataModule(data, **settings).rows("train").folder for data in ("me/text", DOCUMENTS))
    assert {f.name: f.read_bytes() for f in ours.iterdir()} == {f.name: f.read_bytes() for f in right.iterdir()}
    assert not any(hub.faults.values())


def test_a_set_is_followed_while_there_is_a_network_and_kept_without_one(hub, t5, monkeypatch):
    def digest(name="me/text"):
        return TextDataModule(name, tokenizer=t5).rows("train").digest

    publish_text()
    first = digest()
    publish_text(DOCUMENTS[1:])
    second = digest()
    hub.shutdown(), hub.server_close()
    assert first != second == digest()
    go_offline(monkeypatch)
    assert digest() == second
    with pytest.raises(ElfError, match=r"HF_HUB_OFFLINE is set. Run `elf prepare`"):
        digest("me/other")


@pytest.mark.parametrize("request_part", ["/api/", "/tree/"])
def test_a_hub_that_falls_silent_is_given_up_and_prepared_rows_serve(hub, t5, request_part):
    publish_text()
    prepared = TextDataModule("me/text", tokenizer=t5).rows("train").digest
    HfFileSystem.clear_instance_cache()
    hub.fall_silent(request_part)
    assert TextDataModule("me/text", tokenizer=t5).rows("train").digest == prepared
    with pytest.raises(ElfError, match="timed out"):
        TextDataModule("me/text", length=9, tokenizer=t5).rows("train")
    assert not hub.waited_without_end


@pytest.mark.parametrize(
    ("name", "gated", "cause"),
    [
        ("me/text", True, "is (a )?gated"),
        ("me/nothing", False, "'me/nothing' is no local file.* there is no such set"),
        ("me/text#test", False, "has no split 'test'. Its splits are: train"),
    ],
)
def test_the_real_cause_is_named(hub, t5, name, gated, cause):
    publish_text()
    hub.gated = gated
    with pytest.raises(ElfError, match=cause):
        TextDataModule(name, tokenizer=t5).rows("train")


def test_the_authors_saved_sets_and_sets_of_one_split_serve_any_split(hub, t5):
    saved = datasets.Dataset.from_list([{"input_ids": [5, 6, 1]}, {"input_ids": [7, 1]}])
    saved.save_to_disk("hub/me/saved"), datasets.DatasetDict(train=saved).save_to_disk("hub/me/one-split")
    for name in "me/saved", "me/one-split", "hub/me/one-split":
        rows = TextDataModule(validation=name, tokenizer=t5).rows("validation")
        assert [rows[i][1].tolist() for i in range(len(rows))] == [[5, 6, 1], [7, 1]]
    publish("me/pairs", {"train": [{"source": "a", "target": "b"}]}, files=1)
    assert PairDataModule(validation="me/pairs", tokenizer=t5).rows("validation").texts() == [["a", "b"]]
