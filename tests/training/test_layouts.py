"""Any hardware layout, one result."""

from pathlib import Path

import pytest

from tests.running import (
    NO_SAMPLES,
    assert_same_run,
    checkpoint,
    elf,
    events,
    fault,
    finish,
    fit,
    free_port,
    records,
    report,
    start,
)
from tests.training.ranks import on_two_ranks
from tests.training.small import TABLE

pytestmark = pytest.mark.usefixtures("no_pictures")

TWO = ["--trainer.devices", 2]


def command(jobs, task, *flags):
    return ["fit", *jobs[task], "--trainer.max_steps", 8, "--trainer.default_root_dir", "run", *flags]


def assert_same_result(run, plain):
    assert_same_run(run, plain, 1e-4)
    for file in Path(plain).glob("samples/step-00000008/*.jsonl"):
        assert records(Path(run, file.relative_to(plain))) == records(file)
    for ours, theirs in zip(report(run)["points"], report(plain)["points"], strict=True):
        assert ours["figures"] | {"seconds_per_sample": 0} == pytest.approx(
            theirs["figures"] | {"seconds_per_sample": 0}, rel=1e-4
        )
    assert report(run)["cost"] == report(plain)["cost"]
    for tag in "train/loss", "validation/loss":
        assert events(run).Scalars(tag)[-1].value == pytest.approx(events(plain).Scalars(tag)[-1].value, rel=1e-4)


@pytest.mark.parametrize("task", ["text", "pairs"])
def test_accumulation_with_activation_checkpointing(jobs, runs, task):
    flags = ["--model.micro_batch_size", 2, "--model.activation_checkpointing", "true"]
    assert_same_result(fit("run", *command(jobs, task, *flags)[1:]), runs[task])


@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_two_compiled_processes(jobs, runs, strategy):
    flags = ["--config", f"hardware/{strategy}", "--model.compile", "true", *fault("TraceOnly")]
    on_two_ranks(*command(jobs, "pairs", *flags))
    assert_same_result("run", runs["pairs"])


def test_two_nodes_under_torchrun(jobs, runs):
    arguments = command(jobs, "pairs", "--config", "hardware/fsdp", "--trainer.num_nodes", 2, "--trainer.devices", 1)
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nnodes",
        2,
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        free_port(),
    ]
    finish(*[start(*arguments, launcher=[*torchrun, "--node-rank", rank]) for rank in (0, 1)])
    assert_same_result("run", runs["pairs"])


def test_a_stopped_run_moves_from_ddp_under_slurm_to_fsdp_and_back(jobs, runs):
    slurm = {
        "SLURM_NTASKS": 2,
        "SLURM_NTASKS_PER_NODE": 2,
        "SLURM_NODEID": 0,
        "SLURM_JOB_ID": 1,
        "SLURM_JOB_NAME": "elf",
    }
    slurm |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    # 5 rows do not divide. With passes of one row, the ranks run different numbers of them, in different modes.
    flags = [*TWO, "--model.micro_batch_size", 1]
    ddp, fsdp = (command(jobs, "text", "--config", f"hardware/{name}", *flags) for name in ("ddp", "fsdp"))
    stop = fault("Signal", step=3, name="SIGUSR1", rank=1)
    tasks = [start(*ddp, *stop, SLURM_PROCID=rank, SLURM_LOCALID=rank, **slurm) for rank in (0, 1)]
    assert "Stopped and saved at step 3" in finish(*tasks, succeeds=False)
    assert "Stopped and saved at step 6" in finish(start(*fsdp, *fault("Signal", step=6)), succeeds=False)
    on_two_ranks(*ddp)
    assert_same_result("run", runs["text"])


def test_a_rank_without_any_sample(runs):
    flags = ["--config", "hardware/fsdp", "--trainer.accelerator", "cpu", "--trainer.default_root_dir", "run"]
    on_two_ranks("test", "--weights", runs["pairs"], *flags, "--evaluation.num_samples", 1, "--data.loss_rows", 1)
    (file,) = Path("run").glob("samples/*/*.jsonl")
    assert records(file) == records(runs["pairs"] / "samples/step-00000008/guidance=1.jsonl")[:1]


def test_two_ranks_judge_as_one_does(runs, no_pictures):
    job = ["validate", "--weights", runs["text"], "--evaluation.prompt_tokens", 3, "--evaluation.sweep", "{}"]
    elf(*job, "--trainer.default_root_dir", "one")
    on_two_ranks(*job, "--config", "hardware/ddp", "--trainer.accelerator", "cpu", "--trainer.default_root_dir", "two")
    one, two = (report(name)["points"][0]["figures"] | {"seconds_per_sample": 0} for name in ("one", "two"))
    assert "other_prompt_ppl" in one and two == pytest.approx(one, rel=1e-4)


def test_the_job_fails_when_a_rank_dies(jobs):
    flags = ["--config", "hardware/ddp", *TWO, "--checkpoints.every_n_steps", 2, *NO_SAMPLES, *TABLE]
    finish(start(*command(jobs, "pairs", *flags, *fault("Signal", step=4, name="SIGKILL", rank=1))), succeeds=False)
    assert checkpoint("run")["global_step"] == 2
