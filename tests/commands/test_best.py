"""Carrying a run's best checkpoint and best sampler to the next command."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from elf_lightning import Pipeline
from elf_lightning.commands import arguments
from elf_lightning.commands.sets import read_set
from elf_lightning.evaluation.reports.report import Protocol
from elf_lightning.weights.loader import load_weights, locate
from tests.families.shipped import config_for
from tests.running import elf, fit, records, refusal

RUN = "my run; $HOME"


@pytest.fixture(autouse=True)
def more_passes_are_better(monkeypatch, no_pictures):
    """What a smoke run scores is chance."""
    monkeypatch.setattr("elf_lightning.evaluation.reports.report.marks", lambda *_: [])
    monkeypatch.setattr(Protocol, "loss", lambda _, figures: -figures.get("passes", 0))


@pytest.fixture
def run(jobs, files, capsys):
    """Its sweep's best point has 3 steps, and its own sampler 2."""
    flags = ["--evaluation.sweep", "{steps: [1, 3]}", "--data.test", files / "train.jsonl", "--trainer.max_steps", 2]
    return fit(RUN, "--config", config_for("ELF"), *jobs["pairs"], *flags, "--evaluation.test_samples", 2)


def steps_of(*words):
    return arguments.read("test", ["--weights", RUN, *words]).experiment().model.sampler.steps


def test_the_best_point_goes_from_the_latest_sweep_to_the_next_command_unless_it_is_of_test_data(run, capsys):
    command = shlex.split(capsys.readouterr().out.splitlines()[-1].removeprefix("The best point: elf "))
    assert command[1:5] == ["--weights", f"{RUN}/checkpoints/last.ckpt", "--sampler.steps", "3"]
    elf(*command, "--output", "printed.jsonl")
    elf("generate", "--weights", RUN, "--sampler", "best", "--source", "Your text.", "--output", "best.jsonl")
    assert records("printed.jsonl") == records("best.jsonl")
    assert (steps_of(), steps_of("--sampler", "best"), steps_of("--sampler.steps", "9", "--sampler=best")) == (2, 3, 9)

    elf("test", "--weights", RUN, "--evaluation.sweep", "{steps: [5]}")
    assert "--sampler.steps 5" in capsys.readouterr().out.splitlines()[-1]
    for refused in ["export", "--output", "model"], ["test"], ["fit"]:
        assert "is of test data" in refusal(*refused, "--weights", RUN, "--sampler", "best")
    elf("generate", "--weights", RUN, "--sampler", "best", "--source", "Hund")

    elf("validate", "--weights", RUN, "--evaluation.sweep", "{steps: [4]}", "--sampler.gamma", 0.5)
    elf("test", "--weights", RUN)  # one point is no sweep
    elf("export", "--weights", f"{RUN}:best", "--sampler", "best", "--output", "model")
    exported = Pipeline.from_pretrained("model").sampler
    assert (exported.steps, exported.gamma) == (4, 0.5)
    assert "has none" in refusal("generate", "--weights", "model", "--sampler", "best")
    assert "has none" in refusal("test", "--weights", RUN, "--raw_weights", "--sampler", "best")


def test_a_sweep_without_prompts_leaves_their_guidance_alone_and_names_no_class(runs):
    (file,) = shutil.copytree(runs["text"], Path(RUN)).glob("samples/*/frontier.json")
    report = json.loads(file.read_text())

    def best(point, sampler_class=None):
        report["points"][-1] |= point
        report["fingerprint"]["scoring"]["sampler.class_path"] = sampler_class
        file.write_text(json.dumps(report))
        return ["test", "--weights", RUN, "--sampler", "best"]

    for point in report["points"]:
        point["collapsed"] = True
    assert "all have collapsed" in refusal(*best({}))
    sampler = arguments.read("test", best({"collapsed": False})[1:]).experiment().model.sampler
    assert (sampler.guidance, sampler.source_guidance) == (1, 2)
    assert "Add --sampler.class_path strangers.Sampler" in refusal(*best({}, "strangers.Sampler"))


def test_a_runs_best_checkpoint_has_a_short_name(runs):
    saved = shutil.copytree(runs["pairs"], Path("run")) / "checkpoints"
    (saved / "best.ckpt").unlink(missing_ok=True)
    assert "run has no best.ckpt" in refusal("generate", "--weights", "run:best")
    assert "'owner/name' is none" in refusal("generate", "--weights", "owner/name:best")
    shutil.copy(runs["text"] / "checkpoints" / "last.ckpt", saved / "best.ckpt")
    assert locate("run:best") == saved.absolute() / "best.ckpt" and load_weights("run:best").layout.task == "text"
    folders = [arguments.read(command, ["--weights", "run:best"]).folder for command in ("test", "fit")]
    assert folders == [Path("run").absolute(), Path("runs/run-best-tuned")]

    Path("set.yaml").write_text(
        "runs: {a: [fit --config text, 'test --weights @a:best'], b: 'distill --weights @a:best'}"
    )
    first, second = read_set("set.yaml").over_seeds(Path("out"), [])
    assert first.commands[1][2] == second.commands[0][2] == "out/a/seed-0:best"
    assert (first.needs, second.needs) == ([], [first.folder])
