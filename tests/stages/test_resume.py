"""Never lose a run."""

import errno
import json
import os
import random
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch
from filelock import FileLock

from elf_lightning.callbacks.stopping import Stopped
from elf_lightning.evaluation.metrics.judge import Judge
from elf_lightning.inference.sampling import Writer
from tests.running import (
    NO_SAMPLES,
    assert_same_run,
    checkpoint,
    elf,
    events,
    fault,
    finish,
    fit,
    records,
    refusal,
    report,
    start,
)
from tests.training.small import TABLE

pytestmark = pytest.mark.usefixtures("no_pictures")


@pytest.fixture
def job(jobs):
    """The command line of `runs["pairs"]`, whose epochs have 4 steps."""
    return ["fit", *jobs["pairs"], "--trainer.max_steps", 8, "--trainer.default_root_dir", "run"]


@pytest.fixture
def quick_job(job):
    """For a test that compares with no other run."""
    return [*job, *NO_SAMPLES, *TABLE]


def again(job, *flags):
    return fit("run", *job[1:], *flags)


def saved(run="run"):
    return sorted(path.name for path in Path(run, "checkpoints").iterdir())


@pytest.mark.parametrize(("step", "name"), [(3, "SIGTERM"), (4, "SIGINT"), (5, "SIGUSR1"), (8, "SIGTERM")])
def test_a_stopped_run_continues_to_the_same_bits(job, runs, step, name):
    with pytest.raises(Stopped) as stopped:
        again(job, *fault("Signal", step=step, name=name))
    assert stopped.value.code == 128 + getattr(signal, name) and checkpoint("run")["global_step"] == step
    assert_same_run(again(job), runs["pairs"])
    assert report("run")["points"][0]["figures"]["rouge1"] == report(runs["pairs"])["points"][0]["figures"]["rouge1"]
    assert [event.step for event in events("run").Scalars("train/loss")] == list(range(1, 9))


def test_kept_embeddings_resume_to_the_same_bits(job):
    job += ["--model.embedding_cache_gb", 1, *NO_SAMPLES]
    again(job, "--trainer.max_steps", 3)
    assert_same_run(again(job), fit("unbroken", *job[1:]))


def test_a_checkpoint_alone_is_enough_to_resume(job, runs):
    again(job, "--trainer.max_steps", 5)
    assert_same_run(
        fit(
            "elsewhere",
            "--ckpt_path",
            "run/checkpoints/last.ckpt",
            "--trainer.max_steps",
            8,
            "--trainer.accelerator",
            "cpu",
        ),
        runs["pairs"],
    )


def test_a_signal_during_an_evaluation_stops_it(job, monkeypatch):
    sample = Writer.samples
    monkeypatch.setattr(Writer, "samples", lambda *a: os.kill(os.getpid(), signal.SIGTERM) or sample(*a))
    with pytest.raises(Stopped):
        again(job, "--evaluation.every_n_steps", 2)
    assert checkpoint("run")["global_step"] == 2 and not Path("run/frontier.json").exists()


def test_a_signal_stops_a_test_too(runs, monkeypatch):
    sample, handler = Writer.samples, signal.getsignal(signal.SIGUSR1)
    monkeypatch.setattr(Writer, "samples", lambda *a: os.kill(os.getpid(), signal.SIGUSR1) or sample(*a))
    with pytest.raises(Stopped):
        elf("test", "--weights", runs["pairs"], "--trainer.default_root_dir", "run", "--evaluation.batch_size", 2)
    assert len(records(next(Path("run").glob("samples/*/*.partial")))) == 2
    assert signal.getsignal(signal.SIGUSR1) == handler


def test_checkpoints_come_by_steps_and_by_the_clock_and_few_are_kept(quick_job):
    again(quick_job, "--checkpoints.every_n_steps", 3, "--checkpoints.keep", 2)
    assert saved() == ["last.ckpt", "step-00000006.ckpt", "step-00000008.ckpt"]
    fit("clock", *quick_job[1:], "--checkpoints.every_n_minutes", 1e-9)
    assert saved("clock") == ["last.ckpt", *(f"step-0000000{step}.ckpt" for step in (6, 7, 8))]


def test_a_resume_applies_what_it_can_and_refuses_the_rest(job, runs):
    shutil.copytree(runs["pairs"], "run")
    resume = [*job, "--ckpt_path", "run/checkpoints/last.ckpt", "--trainer.max_steps", 9]
    for flag, value in (
        ("--data.batch_size", 4),
        ("--seed", 1),
        ("--model.network.depth", 2),
        ("--model.optimizer", "AdamW"),
    ):
        assert f"cannot continue with {flag[2:]}: " in refusal(*resume, flag, value)
    again(resume, "--model.optimizer.lr", 0.5)
    assert events("run").Scalars("train/lr")[-1].value == 0.5
    assert json.loads(checkpoint("run")["elf"])["settings"]["model"]["optimizer"]["lr"] == 0.5


def test_a_resume_notices_changed_data_but_not_a_moved_file(job, runs, files):
    shutil.copytree(runs["pairs"], "run")
    text = (files / "train.jsonl").read_text()
    Path("moved.jsonl").write_text(text), Path("changed.jsonl").write_text(text.replace("Hund", "Katze"))
    assert "training data has changed" in refusal(*job, "--data.train", "changed.jsonl", "--trainer.max_steps", 9)
    assert checkpoint(again(job, "--data.train", "moved.jsonl", "--trainer.max_steps", 9))["global_step"] == 9


def test_a_new_run_never_overwrites_anothers_checkpoints(job, runs):
    again(job, "--trainer.max_steps", 4, "--checkpoints.every_n_steps", 2)
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    assert "a run with other settings (model.optimizer.lr: 0.02 → 0.1)" in refusal(*job, "--model.optimizer.lr", 0.1)
    assert "started from other weights" in refusal(*job, "--weights", runs["pairs"])
    assert "started from other weights" in refusal(*job, "--ckpt_path", runs["pairs"] / "checkpoints/last.ckpt")
    assert "would overwrite" in refusal(*job, "--ckpt_path", "run/checkpoints/step-00000002.ckpt")
    with FileLock("run/.lock"):
        assert "Another job is training" in refusal(*job)
    assert all(path.read_bytes() == content for path, content in before.items())


def test_a_damaged_checkpoint_is_refused_and_the_newest_whole_one_named(job, runs):
    again(job, "--trainer.max_steps", 6, "--checkpoints.every_n_steps", 2)
    os.truncate("run/checkpoints/last.ckpt", 1000)
    message = refusal(*job)
    assert "last.ckpt is truncated or damaged" in message and "step-00000004.ckpt" in message
    assert_same_run(again(job, "--ckpt_path", "run/checkpoints/step-00000004.ckpt"), runs["pairs"])


def test_a_gradient_that_is_not_finite_is_skipped(quick_job):
    with pytest.warns(UserWarning, match="Step 3 was skipped"):
        again(
            quick_job, *fault("NotFinite", first=3, last=3), "--checkpoints.every_n_steps", 1, "--trainer.max_steps", 3
        )
    again(quick_job, "--trainer.max_steps", 4)
    second, third, fourth = (torch.load(f"run/checkpoints/step-0000000{step}.ckpt") for step in (2, 3, 4))
    assert all(torch.equal(tensor, third["state_dict"][name]) for name, tensor in second["state_dict"].items())
    assert all(tensor.isfinite().all() for part in ("state_dict", "ema") for tensor in fourth[part].values())


@pytest.mark.filterwarnings("ignore:Step .* was skipped")
def test_a_run_that_stays_not_finite_stops_and_keeps_its_earlier_checkpoints(quick_job):
    flags = [*fault("NotFinite", first=3, last=99), "--trainer.max_steps", 99, "--checkpoints.every_n_steps", 1]
    assert "not finite in 10 steps in a row, up to step 12" in refusal(*quick_job, *flags)
    assert checkpoint("run")["global_step"] == 2


def test_a_full_disk_leaves_the_last_checkpoint_whole(job, runs):
    message = refusal(*job, *fault("FullDisk", step=3), "--checkpoints.every_n_steps", 2)
    assert "step-00000004.ckpt: File too large" in message and "last.ckpt is still whole" in message
    assert saved() == ["last.ckpt", "step-00000002.ckpt"]
    assert_same_run(again(job), runs["pairs"])


def test_a_disk_that_turns_read_only_leaves_the_last_checkpoint_whole(quick_job, monkeypatch):
    open_file = Path.open

    def read_only(path, mode="r", *rest, **options):  # root ignores permissions, so the refusal is raised here
        if "w" in mode and "step-00000004" in path.name:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return open_file(path, mode, *rest, **options)

    monkeypatch.setattr(Path, "open", read_only)
    assert "Read-only file system" in refusal(*quick_job, "--checkpoints.every_n_steps", 2)
    assert checkpoint("run")["global_step"] == 2


def test_a_failing_evaluation_loses_no_training(jobs, runs, monkeypatch):
    monkeypatch.setattr(Judge, "score", lambda *_: 1 / 0)
    job = [
        "fit",
        *jobs["text"],
        "--trainer.max_steps",
        8,
        "--evaluation.every_n_steps",
        3,
        "--trainer.default_root_dir",
        "run",
    ]
    with pytest.warns(UserWarning, match="evaluation at step 3 failed: ZeroDivisionError"):
        assert "Training is complete and saved" in refusal(*job)
    assert_same_run("run", runs["text"])


@pytest.mark.slow
def test_a_run_killed_twenty_times_ends_like_the_unbroken_one(jobs):
    job = [*jobs["pairs"], "--trainer.max_steps", 200, "--checkpoints.every_n_steps", 2, *NO_SAMPLES]
    rng, folder, during_a_save = random.Random(0), Path("run/checkpoints"), 0
    for kill in range(20):
        before = set(folder.glob("step-*"))
        process = start("fit", *job, "--trainer.default_root_dir", "run")
        while set(folder.glob("step-*")) <= before:  # until it has resumed and moved on
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 0.4))
        while kill % 2 and not any(folder.glob(".*.tmp")):
            assert process.poll() is None
        process.kill()
        finish(process, succeeds=False)
        during_a_save += any(folder.glob(".*.tmp"))
    print(f"{during_a_save} of 20 kills came during a save, the last at step {checkpoint('run')['global_step']}")
    assert during_a_save >= 3
    assert_same_run(fit("run", *job), fit("unbroken", *job))
