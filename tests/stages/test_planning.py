"""`--dry_run`. Its seconds are held against real runs in docs/experiments.md, and here against a clock that counts."""

import json
import shutil
from pathlib import Path

import pytest

from elf_lightning.callbacks import rehearsal
from elf_lightning.data.reading.hub import HubSource
from elf_lightning.families.common import embedding_cache
from elf_lightning.stages import planning, stage_plan
from elf_lightning.training import cost
from elf_lightning.weights.loader import load_weights
from tests.families.shipped import WRITERS, config_for
from tests.running import NO_SAMPLES, checkpoint, elf, refusal


@pytest.fixture(autouse=True)
def two_steps(monkeypatch):
    monkeypatch.setattr(rehearsal, "_ENOUGH_SECONDS", 1e9)
    monkeypatch.setitem(stage_plan._ALONE, "max_steps", 2)


@pytest.fixture
def plan(capsys):
    def read(*arguments):
        capsys.readouterr()
        elf(*arguments, "--dry_run")
        return json.loads(capsys.readouterr().out)

    return read


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_the_plan_states_what_the_run_records_and_writes_nothing(jobs, runs, plan):
    planned = plan("fit", *jobs["text"], "--trainer.max_steps", 8)
    recorded, saved = load_weights(runs["text"]).description.cost, checkpoint(runs["text"])
    assert planned["parameters"] == sum(weight.numel() for weight in saved["ema"].values())
    assert (planned["steps"], planned["basis"], planned["to_download"]) == (8, "measured", [])
    for name in "tokens", "operations":
        assert planned[name] == pytest.approx(recorded[name], rel=0.01)
    assert planned["seconds"] > 8 * planned["seconds_per_step"] > 0 and planned["peak_memory_gb"] > 0
    assert not any(Path().iterdir())


def test_a_run_that_has_begun_is_planned_from_where_it_stands_and_is_not_touched(jobs, runs, plan):
    before = contents(shutil.copytree(runs["pairs"], "run"))
    job = ["fit", *jobs["pairs"], "--trainer.default_root_dir", "run", "--trainer.max_steps", 20]
    planned = plan(*job, *NO_SAMPLES)
    assert planned["steps"] == 12 and "has taken 8 steps" in planned["notes"][0]
    assert "cannot continue with seed" in refusal(*job, "--seed", 5, "--dry_run")
    assert contents("run") == before


def test_the_time_is_that_of_the_whole_run(jobs, plan, monkeypatch, no_pictures):
    """The clock moves by one for each row that passes the network, and by three for each that is embedded."""
    from elf_lightning.networks import GaussianTable, Network

    ticks = [0.0]

    def ticking(method, rows_of):
        def counted(self, *arguments, **options):
            ticks[0] += rows_of(*arguments)
            return method(self, *arguments, **options)

        return counted

    clock = type("Clock", (), {"perf_counter": lambda: ticks[0], "process_time": lambda: 0.0})
    for module in rehearsal, embedding_cache, planning, stage_plan:
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(Network, "forward", ticking(Network.forward, lambda z, *_: len(z)))
    monkeypatch.setattr(GaussianTable, "raw", ticking(GaussianTable.raw, lambda _, batch, drop: 3 * len(batch)))
    monkeypatch.setattr(GaussianTable, "flops", lambda *_: 1.0)
    flags = "--data.batch_size 30 --model.micro_batch_size 10 --model.embedding_cache_gb 1 --data.stories 400"
    flags += " --trainer.max_steps 14 --trainer.val_check_interval 4 --data.loss_rows 20 --evaluation.judge null"
    flags += " --sampler.steps 12 --evaluation.num_samples 8 --evaluation.every_n_steps 7 --evaluation.prompts null"
    job = ["fit", "--config", "quickstart", "--config", config_for("ELF"), "--config", "smoke", *flags.split()]
    planned, ticks[0] = plan(*job), 0
    elf(*job)
    assert planned["seconds"] == pytest.approx(ticks[0], rel=0.05)


def test_a_hubs_set_and_a_judge_are_named_and_not_downloaded(plan, monkeypatch):
    monkeypatch.setattr(HubSource, "shards", lambda *_: pytest.fail("It was downloaded."))
    small = ["--config", config_for("ELF"), "--config", "smoke", "--trainer.max_steps", -1, "--trainer.max_epochs", 2]
    planned = plan("fit", "--config", "wmt14/elf_b", *small, "--evaluation.judge", "nobody/nothing")
    assert planned["to_download"] == ["wmt/wmt14:de-en#train", "wmt/wmt14:de-en#validation", "nobody/nothing"]
    assert planned["steps"] == 2 * (8_806 * 512 // 5) and "elf prepare" in planned["notes"][0]

    monkeypatch.setattr(cost, "device_memory", lambda _: 0)
    unknown = plan("fit", "--config", "text", *small, "--data.train", f"owner/name@{'a' * 40}", *NO_SAMPLES)
    assert unknown["steps"] is unknown["seconds"] is None and unknown["seconds_per_step"] > 0


@pytest.mark.parametrize("family", WRITERS)
def test_a_model_that_does_not_fit_is_counted(family, jobs, plan, monkeypatch):
    monkeypatch.setattr(cost, "device_memory", lambda _: 0)
    monkeypatch.setattr(cost, "peak_flops", lambda *_: 1e9)
    planned = plan("fit", "--config", config_for(family), *jobs["pairs"], "--trainer.devices", 2)
    assert (planned["basis"], planned["steps"]) == ("counted", 4) and "does not fit" in planned["notes"][0]
    assert planned["peak_memory_gb"] > 16 * planned["parameters"] / 1e9
    assert planned["seconds_per_step"] == pytest.approx(planned["operations"] / 4 * 3 / 5 / 0.35e9, rel=0.02)


def test_the_stages_of_a_job_add_up(jobs, runs, plan):
    distilled = plan("distill", "--weights", runs["pairs"], "--distill.rounds", "[2, 1]", *NO_SAMPLES)
    assert distilled["steps"] == 2 + 2
    assert plan("fit", "--config", "ablations/embedding_corpus_encoder", *jobs["text"], *NO_SAMPLES)["steps"] == 3 + 4
    assert not any(Path().iterdir())
