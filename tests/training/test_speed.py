"""What makes training fast, checked without a clock."""

import pytest
import torch
from torch._dynamo.utils import counters

from benchmarks.flops import gflop_per_row
from elf_lightning.data.layout import Layout
from elf_lightning.flow import Objective
from elf_lightning.networks import Architecture, Network, T5Encoder
from elf_lightning.training.cost import pass_flops
from elf_lightning.training.optimizers import Muon, normalise_gradients
from tests.recorded import T5_SPECIAL
from tests.running import NO_SAMPLES, assert_same_run, events, fit


def test_a_row_takes_at_most_073_of_the_authors_operations_and_runs_log_the_same_count():
    counted = gflop_per_row("owt/elf_b")
    assert counted <= 0.73 * 1242.7
    denoise, decode, logits = pass_flops(Network.without_weights(Architecture(), 512, 32100), 1024)
    assert (3.2 * denoise + 0.6 * (decode + logits) + T5Encoder().flops(1024)) / 1e9 == pytest.approx(
        counted, rel=0.005
    )


def test_a_step_reads_nothing_back_from_the_device():
    """The meta device has no values, so anything that would wait for a GPU fails on it."""
    network, objective = Network.without_weights(Architecture(1, 32, 2), 512, 100), Objective(drop_source_share=0.5)
    optimizer, batch = (
        Muon(list(network.named_parameters())),
        Layout(8, 3).batch([([5, 1], [6, 1])] * 10, range(10), range(10), T5_SPECIAL),
    )
    draws = objective.draw(batch, 0, 512, network.device)
    loss = objective(network, T5Encoder()(network, batch, draws.drop_source), batch, draws).loss
    loss.backward()
    optimizer.healthy = normalise_gradients(network.parameters(), torch.ones_like(loss), loss, 1.0).isfinite()
    optimizer.step()
    assert loss.is_meta and len(optimizer.state) == len(list(network.parameters()))


def test_blocks_compile_once_without_a_break_and_train_the_same(jobs):
    # Of 7 rows, 2 or 3 are self-conditioned, so the shapes change from step to step.
    job = [*jobs["text"], "--data.batch_size", 7, "--model.network.depth", 2, "--trainer.max_steps", 20, *NO_SAMPLES]
    torch._dynamo.reset(), counters.clear()
    compiled = fit("compiled", *job, "--model.compile", "true")
    # The blocks with gradient, the blocks without, and the encoder's blocks.
    assert counters["stats"]["unique_graphs"] == 3 and not counters["graph_break"]
    assert_same_run(compiled, fit("plain", *job), 1e-3)


def test_bf16_tracks_fp32(jobs, runs):
    run = fit("bf16", *jobs["text"], "--trainer.precision", "bf16-mixed", "--trainer.max_steps", 8)
    ours, plain = ([event.value for event in events(folder).Scalars("train/loss")] for folder in (run, runs["text"]))
    assert ours == pytest.approx(plain, rel=0.02) and ours != plain
