"""SDTT, DCD and FMLM through `elf distill`."""

import json
import sys
from pathlib import Path

import pytest
import torch

from elf_lightning import Pipeline
from elf_lightning.callbacks.stopping import Stopped
from elf_lightning.weights.loader import load_weights
from tests.recorded import error
from tests.running import NO_SAMPLES, assert_same_run, checkpoint, elf, fault, finish, fit, free_port, refusal, start

#: For each family: the task that it is tried on, and its last student.
CASES = {"mdlm": ("pairs", "steps-1"), "duo": ("text", "steps-1"), "flm": ("pairs", "steps-2")}


def command(folder, name, into, *flags):
    return ["distill", "--weights", folder / name, "--trainer.default_root_dir", into, *flags]


@pytest.fixture(scope="module")
def folder(jobs, tmp_path_factory):
    """Each family's teacher, and beside it an unbroken distillation."""
    folder = tmp_path_factory.mktemp("baselines")
    for name, (task, _) in CASES.items():
        fit(folder / name, *jobs[task], "--config", f"baselines/{name}", *NO_SAMPLES)
        elf(*command(folder, name, folder / f"{name}-distilled"))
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


@pytest.mark.parametrize("strategy", [pytest.param("ddp", marks=pytest.mark.slow), "fsdp"])
def test_two_ranks_agree_with_one(folder, strategy):
    two = ["--config", f"hardware/{strategy}", "--trainer.devices", 2]
    lines = [list(map(str, command(folder, name, name, *two))) for name in CASES]
    Path("all.py").write_text(f"from elf_lightning.commands import cli\nfor line in {lines}:\n    cli.run(line)\n")
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    finish(start(launcher=[*torchrun, "--master-port", free_port(), "--no-python", sys.executable, "all.py"]))
    for name, (_, last) in CASES.items():
        before = load_weights(folder / name).tensors
        ours, plain = (checkpoint(Path(run, last))["ema"] for run in (name, folder / f"{name}-distilled"))
        assert (
            error(*(torch.cat([(own[key] - before[key]).flatten() for key in plain]) for own in (ours, plain))) < 0.02
        )


def test_what_does_not_belong_is_refused_by_name(folder, jobs):
    assert "distill.time_rule" in refusal(*command(folder, "duo", "run", "--distill.time_rule", "corrected"))
    teacher = fit("ar", *jobs["pairs"], "--config", "baselines/ar", *NO_SAMPLES)
    assert "AR models have no distillation. These families do: Duo, ELF, FLM, MDLM" in refusal(
        "distill", "--weights", teacher
    )
