"""What every family must do, checked through the commands alone. It runs on the docs' example too."""

import json
import re
import sys
from pathlib import Path

import pytest

from elf_lightning import Pipeline, load_experiment
from elf_lightning.callbacks.stopping import Stopped
from elf_lightning.settings.files import known_experiments
from tests.running import NO_SAMPLES, ROOT, assert_same_run, elf, events, fault, finish, fit, free_port, report, start

FAMILIES = {
    "elf": [],
    "example": ["--config", "bigram.yaml"],
    **{name[10:]: ["--config", name] for name in known_experiments() if name.startswith("baselines/")},
}


@pytest.fixture(autouse=True)
def the_example(monkeypatch):
    for name, code in re.findall(r"^```\w+\n# (\S+)\n(.*?)^```", (ROOT / "docs/families.md").read_text(), re.M | re.S):
        Path(name).write_text(code)
    monkeypatch.syspath_prepend(".")


@pytest.mark.parametrize("task", ["text", "pairs"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_trains_resumes_exports_generates_and_is_tested(jobs, family, task):
    job, own = [*jobs[task], *FAMILIES[family], *NO_SAMPLES], FAMILIES[family] if family == "example" else []
    run = fit("run", *job)
    assert 0 < events(run).Scalars("train/loss")[-1].value < 1e6 and events(run).Scalars("validation/loss")

    with pytest.raises(Stopped):
        fit("stopped", *job, *fault("Signal", step=3))
    assert_same_run(fit("stopped", *job), run)

    elf("export", "--weights", run, "--output", "export", *own)
    given = ["the dog", "a"] if task == "text" else ["ein Hund", "rot"]
    texts = Pipeline.from_pretrained(run, own[1:], "cpu")(given, num_samples=2, batch_size=4)
    assert Pipeline.from_pretrained("export", own[1:], "cpu")(given, num_samples=2, batch_size=1) == texts
    assert task == "pairs" or [text[: len(start)] for text, start in zip(texts[::2], given, strict=True)] == given

    elf("test", "--weights", run, "--evaluation.num_samples", 2, *own)
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["passes"] > 0 and metrics["cost"]["operations"] > 0 and metrics["protocol"]["samples"] == 2
    assert report(run)["family"].lower() in (family, "bigram.bigram")


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_fills_gaps_or_says_that_it_cannot(family, jobs):
    configs = FAMILIES[family][1:]
    experiment = load_experiment("text", "smoke", *configs, settings={"data.train": jobs["text"][7]})
    experiment.model.bind_data(experiment.data, training=True)
    pipeline = experiment.model.pipeline()
    if experiment.model.family.fills_gaps:
        assert re.fullmatch(r"the dog .*small tree.*", pipeline("the dog <gap:2> small tree")[0], re.S)
    else:
        with pytest.raises(ValueError, match="cannot fill a gap"):
            pipeline("the dog <gap:2> small tree")


@pytest.mark.parametrize(("strategy", "task"), [("ddp", "text"), ("fsdp", "pairs")])
def test_two_ranks_agree_with_one(jobs, strategy, task):
    """One launch trains every family, since starting takes longer than training."""
    common = {name: ["fit", *jobs[task], *flags, *NO_SAMPLES] for name, flags in FAMILIES.items()}
    two = ["--config", f"hardware/{strategy}", "--trainer.devices", 2, "--trainer.default_root_dir"]
    lines = [list(map(str, [*job, *two, f"two/{name}"])) for name, job in common.items()]
    Path("all.py").write_text(f"from elf_lightning.commands import cli\nfor line in {lines}:\n    cli.run(line)\n")
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    finish(start(launcher=[*torchrun, "--master-port", free_port(), "--no-python", sys.executable, "all.py"]))
    for name, job in common.items():
        assert_same_run(f"two/{name}", fit(f"one/{name}", *job[1:]), 1e-3)
