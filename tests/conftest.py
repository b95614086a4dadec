import gc
import json
import os
import random
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from tests.running import fit, report

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")

WORDS = ["the", "a", "dog", "cat", "man", "woman", "house", "tree", "red", "small", "runs", "sleeps", "sees", "under"]
GERMAN = ["der", "ein", "Hund", "Katze", "Mann", "Frau", "Haus", "Baum", "rot", "klein", "läuft", "ruht", "sieht", "am"]


def pytest_collection_finish():
    gc.freeze()  # else each full collection walks all of torch and transformers


def pytest_runtest_setup(item):
    # Lightning's launcher leaves these behind. With them a later job starts no other ranks, and waits for them.
    for name in "LOCAL_RANK", "NODE_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT":
        os.environ.pop(name, None)
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """One thread, as in the processes that tests start, so that results compare bit for bit."""
    torch.set_num_threads(1)
    os.environ.update(ELF_CACHE=str(tmp_path_factory.mktemp("cache")), OMP_NUM_THREADS="1")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real text in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """Text, pairs, and a judge with GPT-2's tokenizer and hardly any weights."""
    from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

    folder, rng = tmp_path_factory.mktemp("files"), random.Random(0)
    rows = [[rng.randrange(len(WORDS)) for _ in range(rng.randint(10, 19))] for _ in range(87)]
    pairs = [{"source": " ".join(GERMAN[i] for i in row), "target": " ".join(WORDS[i] for i in row)} for row in rows]
    (folder / "text.txt").write_text("".join(f"{pair['target']}.\n" for pair in pairs))
    for name, part in ("train", pairs[:22]), ("validation", pairs[80:]):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in part))
    torch.manual_seed(0)
    GPT2LMHeadModel(GPT2Config(n_embd=8, n_layer=1, n_head=1, initializer_range=0.5)).save_pretrained(folder / "judge")
    AutoTokenizer.from_pretrained("openai-community/gpt2").save_pretrained(folder / "judge")
    return folder


@pytest.fixture(scope="session")
def jobs(files):
    """The arguments of a smoke run, for each task."""
    smoke = ["--config", "smoke", "--trainer.accelerator", "cpu"]
    return {
        "text": ["--config", "text", *smoke, "--data.train", files / "text.txt", "--evaluation.judge", files / "judge"],
        "pairs": [
            "--config",
            "pairs",
            *smoke,
            "--data.train",
            files / "train.jsonl",
            "--data.validation",
            files / "validation.jsonl",
        ],
    }


@pytest.fixture(scope="session")
def runs(jobs, own_cache, tmp_path_factory):
    """The folder of an unbroken run of 8 steps, for each task. Tests must not write to them."""
    folder = tmp_path_factory.mktemp("runs")
    runs = {task: fit(folder / task, *job, "--trainer.max_steps", 8) for task, job in jobs.items()}
    for run in runs.values():  # tests that compare samples would prove nothing on empty or equal ones
        assert report(run)["points"][0]["figures"]["distinct"] == 1
    return runs


@pytest.fixture
def no_pictures(monkeypatch):
    """Drawing takes most of a small evaluation's time."""
    monkeypatch.setattr("elf_lightning.evaluation.reports.plots.draw", lambda _: {})
    monkeypatch.setattr("elf_lightning.callbacks.dashboard.show_overview", lambda *_: None)
