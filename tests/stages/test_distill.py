import json
from pathlib import Path

import pytest
import torch

from elf_lightning import Pipeline, Sampler
from elf_lightning.callbacks.stopping import Stopped
from elf_lightning.stages.stage import Stage
from elf_lightning.tokenizer import T5_SMALL, Tokenizer
from elf_lightning.weights.loader import load_weights
from tests.recorded import error
from tests.running import (
    NO_SAMPLES,
    assert_same_run,
    checkpoint,
    elf,
    events,
    fault,
    fit,
    refusal,
    report,
)
from tests.training.ranks import on_two_ranks

pytestmark = pytest.mark.usefixtures("no_pictures")


def command(jobs, runs, task, folder, *flags):
    rounds = ["--distill.rounds", "[4, 1]", "--distill.teacher_steps", 8, "--trainer.max_steps", 3]
    return ["distill", *jobs[task], "--weights", runs[task], *rounds, "--trainer.default_root_dir", folder, *flags]


@pytest.fixture(scope="module")
def distilled(jobs, runs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("distilled")
    elf(*command(jobs, runs, "text", folder))
    return folder


def test_a_student_describes_itself_and_holds_no_teacher(distilled, runs):
    saved, teacher = checkpoint(distilled / "steps-1"), load_weights(runs["text"])
    description = json.loads(saved["elf"])
    assert description["student"] == {"steps": 1, "teacher": teacher.fingerprint, "teacher_steps": 8}
    assert description["origin"] == load_weights(distilled / "steps-4").fingerprint
    assert description["cost"]["earlier_operations"] > teacher.description.cost["operations"]
    assert saved["state_dict"].keys() == checkpoint(runs["text"])["state_dict"].keys()
    assert saved["optimizer_states"][0]["param_groups"][0]["step"] == 3
    assert Pipeline.from_pretrained(distilled / "steps-1").sampler == Sampler(
        1, gamma=1.5, guidance=2.5, source_guidance=2.0
    )


def test_the_report_has_the_teacher_and_every_student_with_entropy(distilled):
    table = (distilled / "few_steps.md").read_text()
    assert all(
        word in table for word in ("Gen. PPL (entropy)", "teacher", "4-step student", "1-step student", "collapsed")
    )
    assert (distilled / "steps.png").is_file() and "few_steps/steps" in events(distilled).Tags()["images"]
    assert "speed/mfu" in events(distilled / "steps-4").Tags()["scalars"]


def test_the_teacher_is_the_original_in_every_round_and_never_changes(jobs, runs, monkeypatch):
    original, teachers, train = load_weights(runs["pairs"]).tensors, [], Stage.fit
    monkeypatch.setattr(
        Stage, "fit", lambda stage, *a, **k: teachers.append(stage.model.distillation.teacher) or train(stage, *a, **k)
    )
    elf(*command(jobs, runs, "pairs", "run"))
    assert len(teachers) == 2
    assert all(torch.equal(t, original[name]) for teacher in teachers for name, t in teacher.state_dict().items())
    assert not torch.equal(checkpoint("run/steps-1")["ema"]["denoise_head.weight"], original["denoise_head.weight"])
    assert "bleu" in report("run/steps-1")["points"][0]["figures"]


@pytest.mark.parametrize(("within", "step"), [("steps-1", 2), ("steps-4", 3)])
def test_a_job_stopped_inside_a_round_or_between_two_ends_the_same(jobs, runs, distilled, within, step):
    with pytest.raises(Stopped):
        elf(*command(jobs, runs, "text", "run", *fault("Signal", step=step, within=within)))
    finished = Path("run/steps-4/checkpoints/last.ckpt").stat().st_mtime_ns
    elf(*command(jobs, runs, "text", "run"))
    assert Path("run/steps-4/checkpoints/last.ckpt").stat().st_mtime_ns == finished
    assert_same_run("run/steps-1", distilled / "steps-1")
    assert Path("run/few_steps.md").read_text() == (distilled / "few_steps.md").read_text()


@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_two_processes_agree_with_one(jobs, runs, distilled, strategy):
    on_two_ranks(*command(jobs, runs, "text", "run", "--config", f"hardware/{strategy}", *NO_SAMPLES))
    ours, plain = checkpoint("run/steps-1"), checkpoint(distilled / "steps-1")
    for part, prefix in ("state_dict", "network."), ("ema", ""):
        own, right = (
            torch.cat([saved[part][prefix + name].flatten() for name in plain["ema"]]) for saved in (ours, plain)
        )
        assert error(own, right) < 1e-4
    # The teacher's rollout amplifies rounding, so single tensors and moments get the reference values' tolerance.
    assert_same_run("run/steps-1", distilled / "steps-1", 1e-3)


def test_bad_input_stops_before_training(jobs, runs, distilled):
    job = command(jobs, runs, "text", "run")
    assert "Name the teacher with --weights" in refusal("distill", *jobs["text"])
    assert "--sampler.steps has no effect here" in refusal(*job, "--sampler.steps", 3)
    assert "a model for pairs" in refusal(*job, "--weights", runs["pairs"])
    assert "model.embedder" in refusal(*job, "--model.embedder", "GaussianTable")
    assert "A round of 4 steps does not divide" in refusal(*job, "--distill.teacher_steps", 6)
    Path("mine").mkdir()
    Path("mine/tokenizer.json").write_text(Tokenizer.load(T5_SMALL).definition.replace('"▁dog"', '"▁dgo"'))
    assert "another tokenizer" in refusal(*job, "--data.tokenizer", "mine")
    assert not Path("run").exists()
    assert "started from other weights" in refusal(*command(jobs, runs, "text", distilled), "--distill.rounds", "[1]")
    other = fit("other", *jobs["text"], *NO_SAMPLES)
    assert "another teacher" in refusal(*command(jobs, runs, "text", distilled), "--weights", other)
