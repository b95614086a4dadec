import os
import shlex
import signal
from pathlib import Path

import pytest

from elf_lightning import Pipeline
from elf_lightning.commands import arguments, compare
from elf_lightning.commands.sets import known_sets, read_set
from elf_lightning.evaluation.reports import plots
from elf_lightning.stages.job import Job
from tests.running import checkpoint, elf, refusal, start


def write_set(jobs, runs, seeds=(0,)):
    job = shlex.join(map(str, jobs["pairs"]))
    Path("mine.yaml").write_text(repr({"seeds": list(seeds), "runs": runs}).replace("JOB", job))


@pytest.fixture
def commands(monkeypatch):
    """The commands that `elf compare` runs, which here share this process."""
    ran = []

    def run(words):
        ran.append(words[0])
        if "--fails" not in words:
            elf(*words)
        return "--fails" not in words

    monkeypatch.setattr(compare, "_run", run)
    monkeypatch.setattr(plots, "draw", lambda _: {})
    return ran


def test_a_set_trains_over_seeds_compares_and_repeats_nothing(jobs, commands, capsys):
    write_set(jobs, {"base": "fit JOB", "student": "distill --weights @base --distill.rounds [1]"})
    elf("compare", "mine.yaml")
    elf("compare", "mine.yaml", "--seeds", 0, 1)
    assert commands == ["fit", "distill"] * 2
    table = Path("runs/mine/comparison.md").read_text()
    assert all(part in table for part in ("base (2 seeds)", "student (2 seeds)", "Paired bootstrap"))
    capsys.readouterr()
    write_set(jobs, {"base": ["fit JOB", "validate"], "student": "distill --weights @base --distill.rounds [1]"})
    elf("compare", "mine.yaml", "--dry_run")
    assert capsys.readouterr().out.startswith("elf validate --weights runs/mine/base/seed-0 ")


def test_a_failed_run_costs_only_itself_and_its_students(jobs, commands):
    write_set(jobs, {"bad": "fit --fails", "student": "distill --weights @bad", "good": "fit JOB"})
    assert "not compared: bad, student." in refusal("compare", "mine.yaml", "--trainer.max_steps", 2)
    assert commands == ["fit", "fit"] and checkpoint("runs/mine/good/seed-0")["global_step"] == 2
    assert "| good " in Path("runs/mine/comparison.md").read_text()


def test_a_failed_run_is_named_also_where_the_others_cannot_be_compared(jobs, commands):
    write_set(jobs, {"bad": "fit --fails", "one": "fit JOB", "two": "fit JOB --evaluation.quality chrf"})
    message = refusal("compare", "mine.yaml", "--trainer.max_steps", 1)
    assert "not compared: bad." in message and "their quality differs" in message


def test_a_signal_saves_the_run_and_stops_the_set(jobs):
    write_set(jobs, {"one": "fit JOB --trainer.max_steps 100000", "two": "fit JOB"})
    process = start("compare", "mine.yaml")
    try:
        assert any("Training:" in line for line in process.stdout)
        process.send_signal(signal.SIGTERM)
        process.communicate(timeout=200)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, 9)
    assert process.returncode == 143 and checkpoint("runs/mine/one/seed-0")["global_step"] > 0
    assert not Path("runs/mine/two").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs `runs`"),
        ("runs: {../up: fit}", "a name may hold only"),
        ("runs: {a: generate}", "begin with fit"),
        ("runs: {a: distill --weights @b, b: fit}", "@b is no earlier run"),
        ("runs: {a: fit --seed 3}", "sets --seed itself"),
        ("runs: {a: fit 'open}", "No closing quotation"),
        ("runs: {a: fit}\nseeds: [1, 1]", "different whole numbers"),
        ("runs: {a: fit}\nseed: 1", "has 'seed'"),
    ],
)
def test_a_bad_set_is_refused_before_anything_runs(text, cause):
    Path("bad.yaml").write_text(text)
    assert cause in refusal("compare", "bad.yaml") and not Path("runs").exists()


@pytest.mark.parametrize("name", known_sets())
def test_the_shipped_sets_hold_valid_experiments(name):
    for command, *words in (lines[0] for lines in read_set(name).runs.values()):
        if command == "fit":
            assert Job(**arguments.read(command, words)).experiment().evaluation.counts["validation"]


def test_a_student_is_the_last_round_that_its_command_asks_for(jobs, commands):
    for rounds in "[2,1]", "[2]":
        write_set(jobs, {"base": "fit JOB", "student": f"distill --weights @base --distill.rounds {rounds}"})
        elf("compare", "mine.yaml", "--trainer.max_steps", 1)
    assert '"report": "steps-2/samples/' in Path("runs/mine/student/seed-0/progress.json").read_text()
    write_set(jobs, {"base": "fit JOB", "student": ["distill --weights @base --distill.rounds [2]", "validate"]})
    elf("compare", "mine.yaml", "--trainer.max_steps", 1)
    assert commands[-1] == "validate" and Pipeline.from_pretrained("runs/mine/student/seed-0").sampler.steps == 2
