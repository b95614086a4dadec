"""SDTT, DCD and FMLM through `elf distill`, and all families on two ranks."""

import json
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

from elf_lightning import Pipeline
from elf_lightning.callbacks.stopping import Stopped
from elf_lightning.weights.loader import load_weights
from tests.families.shipped import WRITERS, config_for, write_examples
from tests.recorded import error
from tests.running import (
    NO_SAMPLES,
    assert_same_run,
    checkpoint,
    elf,
    fault,
    finish,
    fit,
    free_port,
    records,
    refusal,
    report,
    start,
)

pytestmark = pytest.mark.usefixtures("no_pictures")
#: For each family: the task that it is tried on, and its last student.
CASES = {"mdlm": ("pairs", "steps-1"), "duo": ("text", "steps-1"), "flm": ("pairs", "steps-2")}


def command(folder, name, into, *flags):
    return ["distill", "--weights", folder / name, "--trainer.default_root_dir", into, *NO_SAMPLES, *flags]


@pytest.fixture(scope="module")
def folder(jobs, tmp_path_factory):
    """Each family's teacher, and beside it an unbroken distillation."""
    folder = tmp_path_factory.mktemp("baselines")
    for name, (task, _) in CASES.items():
        fit(folder / name, *jobs[task], "--config", f"baselines/{name}", *NO_SAMPLES)
        with patch("elf_lightning.evaluation.reports.plots.draw", lambda _: {}):
            elf(*command(folder, name, folder / f"{name}-distilled", "--evaluation.num_samples", 2))
    return folder


@pytest.mark.parametrize("name", CASES)
def test_a_job_stopped_inside_a_round_ends_the_same(folder, name):
    last = CASES[name][1]
    with pytest.raises(Stopped):
        elf(*command(folder, name, "run", *fault("Signal", step=1, within=last)))
    assert checkpoint(f"run/{last}")["global_step"] == 1
    elf(*command(folder, name, "run"))
    assert_same_run(f"run/{last}", folder / f"{name}-distilled" / last)


@pytest.mark.parametrize("name", ["mdlm", "duo"])
def test_a_round_learns_from_the_raw_student_before_it_and_keeps_its_optimizer(folder, name):
    first, second = (folder / f"{name}-distilled" / f"steps-{steps}" for steps in (2, 1))
    student = json.loads(checkpoint(second)["elf"])["student"]
    assert student["teacher"] == load_weights(first, raw=True).fingerprint != load_weights(first).fingerprint
    assert checkpoint(second)["optimizer_states"][0]["param_groups"][0]["step"] == 4
    assert Pipeline.from_pretrained(second).sampler.steps == 1


def test_a_flow_map_samples_by_jumps(folder):
    student = Pipeline.from_pretrained(folder / "flm-distilled/steps-2")
    assert (student.sampler.rule, student.sampler.gamma) == ("jump", 1)
    assert student.network.end_time.second.weight.any()


def test_on_two_ranks_every_family_and_student_agrees_with_one(folder, jobs, monkeypatch):
    """All in one launch, since starting takes longer than training. ELF is evaluated with the docs' own sampler."""
    for page in "families.md", "models.md":
        write_examples(page, monkeypatch)
    configs = {name: config_for(name) for name in WRITERS} | {"example": "bigram.yaml"}
    fits = {
        (strategy, name): ["fit", *jobs[task], "--config", config, *NO_SAMPLES]
        for strategy, task in (("ddp", "text"), ("fsdp", "pairs"))
        for name, config in configs.items()
    }
    heun = ["--sampler.class_path", "heun.Heun", "--sampler.steps", 8, "--sampler.source_guidance", 1]
    fits["fsdp", "ELF"] += [*heun, "--evaluation.num_samples", 3, "--evaluation.sweep", "null"]
    students = {("fsdp", f"{name}-student"): ["distill", "--weights", folder / name, *NO_SAMPLES] for name in CASES}
    lines = [
        [
            *job,
            "--config",
            f"hardware/{strategy}",
            "--trainer.devices",
            2,
            "--trainer.default_root_dir",
            f"two/{strategy}/{name}",
        ]
        for (strategy, name), job in (fits | students).items()
    ]
    Path("all.py").write_text(
        f"from tests.running import elf\nfor line in {[list(map(str, line)) for line in lines]}:\n    elf(*line)\n"
    )
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    finish(start(launcher=[*torchrun, "--master-port", free_port(), "--no-python", sys.executable, "all.py"]))

    for (strategy, name), job in fits.items():
        assert_same_run(f"two/{strategy}/{name}", fit(f"one/{strategy}/{name}", *job[1:]), 1e-3)
    two, one = (records(next(Path(side, "fsdp/ELF").glob("samples/*/*.jsonl"))) for side in ("two", "one"))
    assert two == one and report("two/fsdp/ELF")["points"][0]["figures"]["passes"] == 16
    for name, (_, last) in CASES.items():
        before = load_weights(folder / name).tensors
        runs = f"two/fsdp/{name}-student", folder / f"{name}-distilled"
        averages = [checkpoint(Path(run, last))["ema"] for run in runs]
        changes = (torch.cat([(ema[key] - before[key]).flatten() for key in averages[1]]) for ema in averages)
        assert error(*changes) < 0.02


def test_what_does_not_belong_is_refused_by_name(folder, jobs):
    assert "distill.time_rule" in refusal(*command(folder, "duo", "run", "--distill.time_rule", "corrected"))
    teacher = fit("ar", *jobs["pairs"], "--config", "baselines/ar", *NO_SAMPLES)
    assert "AR models have no distillation. These families do: Duo, ELF, FLM, MDLM" in refusal(
        "distill", "--weights", teacher
    )
