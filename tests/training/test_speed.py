"""What makes training fast, checked without a clock."""

import subprocess
import sys
from functools import partial

import pytest
import torch
from lightning.pytorch import Callback
from torch._dynamo.utils import counters

from benchmarks import traffic
from benchmarks.flops import gflop_per_row
from elf_lightning import load_experiment
from elf_lightning.core.batch import Batch
from elf_lightning.layers import graphs, linear
from elf_lightning.stages.job import Job
from elf_lightning.training.operations import count_flops
from tests.running import NO_SAMPLES, ROOT, assert_same_run, events, fit
from tests.training.small import TABLE


def test_a_row_takes_at_most_073_of_the_authors_operations():
    assert gflop_per_row("owt/elf_b") <= 0.73 * 1242.7


def test_onednns_products_are_counted(monkeypatch):
    layer, batch = linear.Linear(8, 16), Batch(*[torch.zeros(3, 4)] * 6)
    monkeypatch.setattr(linear, "_ONEDNN_IS_FASTER", hasattr(torch.ops.mkldnn, "_linear_pointwise"))
    monkeypatch.setattr(linear, "_MIN_MULTIPLIES", 0)
    x = torch.ones(3, 4, 8, requires_grad=True)
    assert count_flops(lambda _: {"loss": (layer(x).sum(), torch.ones(()))}, batch) == 3 * 2 * 4 * 8 * 16


def test_a_step_between_two_logged_ones_reads_nothing_back_from_the_device(files):
    """The meta device has no values, so anything that would wait for a GPU fails on it."""

    class OnMeta(Callback):
        def on_train_start(self, trainer, model):
            model.to("meta")
            trainer.strategy.setup_optimizers(trainer)
            model.average.start(model.network, {})

        def on_train_batch_end(self, trainer, model, *_):
            if trainer.global_step == 3:
                assert all(moment["momentum"].is_meta for moment in trainer.optimizers[0].state.values())
                trainer.strategy.teardown = lambda: None  # nothing can be moved off the meta device
                raise StopAsyncIteration

    settings = {"data.train": files / "train.jsonl", "trainer.log_every_n_steps": 4, "evaluation.num_samples": 0}
    experiment = load_experiment("pairs", "smoke", settings=settings | {"model.objective.drop_source_share": 0.5})
    with pytest.raises(StopAsyncIteration):
        experiment.trainer(callbacks=[OnMeta()], accelerator="cpu").fit(experiment.model, experiment.data)


def test_at_most_40_gb_move_outside_the_compiled_code():
    found = traffic.count("owt/elf_b", rows=64)
    assert 10e9 < found.bytes.total() <= 40e9 and len(found.operations) == 4


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_all_compiles_once_without_a_break_and_trains_the_same(jobs, backend, monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    graphs.compiled.cache_clear()
    # Of 7 rows, 2 or 3 are self-conditioned, so the shapes change from step to step.
    job = [*jobs["text"], "--data.batch_size", 7, "--model.network.depth", 2, "--trainer.max_steps", 10, *NO_SAMPLES]
    torch._dynamo.reset(), counters.clear()
    compiled = fit("compiled", *job, "--model.compile", "true")
    # The inputs, the blocks and the head, each with gradient and without, and the encoder's blocks.
    assert counters["stats"]["unique_graphs"] == 7 and not counters["graph_break"]
    assert_same_run(compiled, fit("plain", *job), 1e-3)


def test_bf16_tracks_fp32(jobs, runs, no_pictures):
    run = fit("bf16", *jobs["text"], "--trainer.precision", "bf16-mixed", "--trainer.max_steps", 8)
    ours, plain = ([event.value for event in events(folder).Scalars("train/loss")] for folder in (run, runs["text"]))
    assert ours == pytest.approx(plain, rel=0.02) and ours != plain


def test_a_run_keeps_its_precision_and_a_new_one_from_its_weights_does_not(jobs, no_pictures):
    job = [*jobs["pairs"], *NO_SAMPLES, *TABLE, "--trainer.precision", "bf16-mixed", "--trainer.max_steps"]
    run = fit("run", *job, 2)
    fit(run, "--ckpt_path", run / "checkpoints/last.ckpt", "--trainer.max_steps", 4)
    assert_same_run(run, fit("whole", *job, 4))
    assert Job(weights=str(run), command="fit").experiment().trainer_options["precision"] is None


@pytest.mark.parametrize("family", ["duo", "flm"])
def test_a_baselines_loss_makes_no_pass_over_its_logits_outside_the_compiled_code(family):
    moved = traffic.count("text", f"baselines/{family}", rows=4).bytes
    logits = 4 * 1024 * 32356 * 2  # in bf16. Three products and the bias's gradient read or write them.
    assert logits < sum(size for (part, _), size in moved.items() if part == "logits") < 9 * logits


def test_loading_a_model_does_not_import_the_compiler():
    script = "import sys, elf_lightning as elf; elf.Pipeline.from_pretrained(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", script, ROOT / "tests/weights/stored/format-3/export"]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "torch" in modules and not {"torch._dynamo", "lightning"} & set(modules)
