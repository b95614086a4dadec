"""The GPU path. `make gpu` runs these."""

import pytest
import torch

from elf_lightning import Pipeline
from elf_lightning.flow import Objective
from elf_lightning.layers.compilation import accelerate
from tests.families.standins import random_network, random_rows
from tests.families.test_decoding import SAMPLERS, tokens_and_passes
from tests.recorded import assert_losses_and_gradients, batch_of, draws_of, recorded, reference_pipeline
from tests.running import NO_SAMPLES, assert_same_run, events, finish, fit, start

pytestmark = pytest.mark.cuda
ON_GPU = ["--trainer.accelerator", "cuda", "--trainer.devices", 1]
IN_FP32 = ["--trainer.precision", "32-true", "--model.compile", "false"]


@pytest.fixture(autouse=True)
def without_tf32():
    torch.set_float32_matmul_precision("highest")


def test_the_objective_matches_the_authors_and_never_waits_for_the_device():
    values, network = recorded("objective_pairs"), reference_pipeline(raw=True).network.cuda()
    x, draws = values["x"].cuda(), draws_of(values, "cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = Objective(decode_noise_scale=1)(network, x, batch_of(values, pairs=True), draws)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_losses_and_gradients(network, losses, values, 1e-4)


@pytest.mark.parametrize("task", ["text", "pairs"])
def test_the_default_path_in_bf16_tracks_fp32_and_generates(jobs, task):
    job = [*jobs[task], *ON_GPU, "--model.network.width", 132, "--trainer.max_steps", 30]  # heads of 66, as in ELF-M
    plain, tuned = (
        [e.value for e in events(fit(n, *job, *f)).Scalars("train/loss")] for n, f in (("fp32", IN_FP32), ("bf16", []))
    )
    assert tuned == pytest.approx(plain, rel=0.05)
    pipeline = Pipeline.from_pretrained("bf16")
    assert (
        pipeline.network.device.type == "cuda" and len(pipeline(["ein Hund"]) if task == "pairs" else pipeline()) == 1
    )


@pytest.mark.parametrize("name", SAMPLERS)
def test_compiled_and_replayed_decoding_gives_the_hosts_tokens(name):
    family, sampler = SAMPLERS[name]
    network, given = random_network(family), random_rows((*range(9), *range(17, 28)), 28)
    expected = tokens_and_passes(family, network, given, sampler)
    accelerate(network.cuda(), bf16=False, compile_blocks=True)
    assert tokens_and_passes(family, network, given, sampler) == expected


@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_two_gpus_agree_with_one(jobs, strategy):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    job = [*jobs["pairs"], *ON_GPU, *IN_FP32, *NO_SAMPLES]
    finish(
        start(
            "fit", *job, "--config", f"hardware/{strategy}", "--trainer.devices", 2, "--trainer.default_root_dir", "two"
        )
    )
    assert_same_run("two", fit("one", *job), 1e-4)
