"""The paper's experiments at their real size, on real text. `make test-slow` runs these."""

import json
from pathlib import Path

import pytest
import torch

from elf_lightning import Pipeline, Sampler
from elf_lightning.networks import Architecture, Network
from elf_lightning.weights.authors import convert
from tests.recorded import FOLDER
from tests.running import NO_SAMPLES, checkpoint, elf, events, fit, report

pytestmark = pytest.mark.slow
BRIEFLY = ["--trainer.max_steps", 2, "--data.batch_size", 2, "--data.loss_rows", 1, "--model.schedule.warmup_steps", 0]


def test_owt_elf_b_steps_and_samples(shared):
    sampling = ["--evaluation.num_samples", 1, "--evaluation.sweep", "null", "--sampler.steps", 2]
    run = fit(
        "run",
        "--config",
        "owt/elf_b",
        "--data.train",
        shared / "openwebtext",
        *BRIEFLY,
        "--data.batch_size",
        3,
        *sampling,
    )
    assert sum(t.numel() for t in checkpoint(run)["ema"].values()) == 104_579_940
    assert report(run)["protocol"]["length"] == 1024 and report(run)["points"][0]["figures"]["gen_ppl"] > 1
    assert 0 < events(run).Scalars("train/loss")[-1].value < 20


@pytest.mark.parametrize(
    ("experiment", "file"), [("wmt14/elf_b", "wmt14_de-en/validation.jsonl"), ("xsum/elf_b", "xsum/test.jsonl")]
)
def test_a_pair_experiment_steps_and_is_tested(shared, experiment, file):
    data = [flag for split in ("train", "validation", "test") for flag in (f"--data.{split}", shared / file)]
    run = fit("run", "--config", experiment, *data, *BRIEFLY, *NO_SAMPLES)
    elf("test", "--ckpt_path", run / "checkpoints/last.ckpt", "--evaluation.num_samples", 2, "--sampler.steps", 1)
    metrics = json.loads((run / "metrics.json").read_text())
    assert (metrics["step"], metrics["protocol"]["samples"], metrics["paper"]) == (2, 2, None) and "rougeL" in metrics


def test_an_elf_b_in_the_authors_format_generates_fine_tunes_and_teaches(shared):
    ours = Network(Architecture(), 512, torch.arange(32100)).state_dict()
    torch.nn.init.normal_(ours["denoise_head.weight"], std=0.02)
    small = torch.load(FOLDER / "checkpoint_7")["params"]
    names = {name.replace("blocks.0.", f"blocks.{i}.") for name in small for i in range(12)}
    theirs = {name: ours[next(iter(convert({name: torch.zeros(1, 1)})))] for name in names}
    theirs = {f"_orig_mod.{name}": t.T.contiguous() if name.endswith("_kernel") else t for name, t in theirs.items()}
    torch.save({"params": theirs, "ema_params1": theirs, "step": 95085}, "checkpoint_95085")

    assert Pipeline.from_pretrained("checkpoint_95085", "owt/elf_b")(sampler=Sampler(steps=1))[0]
    (continued,) = Pipeline.from_pretrained("checkpoint_95085", "owt/elf_b")("The old", sampler=Sampler(steps=1))
    assert continued.startswith("The old") and len(continued) > 100
    job = [
        "--config",
        "owt/elf_b",
        "--weights",
        "checkpoint_95085",
        "--data.train",
        shared / "openwebtext",
        "--data.length",
        128,
    ]
    job += [*BRIEFLY, *NO_SAMPLES]
    elf("distill", *job, "--distill.rounds", "[16]", "--trainer.default_root_dir", "distilled")
    for run in fit("tuned", *job), Path("distilled/steps-16"):
        moved = checkpoint(run)["state_dict"]["network.blocks.11.mlp.up.weight"] - ours["blocks.11.mlp.up.weight"]
        assert 0 < moved.norm() < 0.1 * ours["blocks.11.mlp.up.weight"].norm()
