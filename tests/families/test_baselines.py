"""What holds for all five baselines: their experiments, memory and perplexity."""

import json
import math
import os
import shutil
import sys
from copy import deepcopy
from functools import partial
from itertools import accumulate
from pathlib import Path

import pytest
import torch

from elf_lightning import load_experiment
from elf_lightning.core.losses import mean_loss, total
from elf_lightning.data.layout import Layout
from elf_lightning.layers import chunked, graphs
from elf_lightning.layers.compilation import accelerate
from elf_lightning.settings.files import known_experiments
from elf_lightning.weights.model import empty_network
from tests.families import standins as s
from tests.running import NO_SAMPLES, elf, events, fit, refusal, report, start

NAMES = ["ar", "mdlm", "duo", "e2d2", "flm"]
DISTILLED = ["mdlm", "duo", "flm"]


def family_of(name, size="smoke", **settings):
    return load_experiment("text", f"baselines/{name}", size, settings=settings).model.family


def losses_of(family, network, batch, teacher=None):
    if teacher is None:
        return family.losses(network, batch, 0, 0)
    rounds = family.Rounds()
    return rounds.losses(family, network, teacher, rounds.plan(family)[-1], batch, 0, 0)


@pytest.mark.parametrize("name", [name for name in known_experiments() if name.split("/")[-1].split("_")[-1] in NAMES])
def test_an_experiment_has_elf_bs_blocks_rows_and_optimizer(name):
    folder = name.split("/")[0]
    ours = load_experiment(*["text"] * (folder == "baselines"), name)
    weights = sum(weight.numel() for weight in empty_network(ours.model.family, 32100, s.T5_SPECIAL).parameters())
    assert 109e6 < weights < (137e6 if name.endswith("flm") else 111e6)
    if folder in ("owt", "wmt14", "xsum"):
        theirs = load_experiment(f"{folder}/elf_b").settings
        for section in "data", "ema", "trainer":
            assert ours.settings[section] == theirs[section]
        for setting in "optimizer", "schedule":
            assert ours.settings["model"][setting] == theirs["model"][setting]


@pytest.mark.parametrize(("name", "distils"), [("duo", False), ("flm", False), *((name, True) for name in DISTILLED)])
def test_chunks_change_neither_loss_nor_gradient(name, distils, monkeypatch):
    family, batch, found = family_of(name), s.random_rows(), []
    for numbers in 2**22, 40:
        monkeypatch.setitem(chunked.NUMBERS_AT_A_TIME, "cpu", numbers)
        network = s.random_network(family)
        loss = mean_loss(losses_of(family, network, batch, deepcopy(network) if distils else None))
        loss.backward()
        found.append(torch.cat([loss.view(1), *(weight.grad.flatten() for weight in network.parameters())]))
    s.close(*found)


@pytest.mark.parametrize("name", ["ar", "mdlm", "duo", "e2d2"])
def test_a_model_that_knows_nothing_has_the_perplexity_of_its_vocabulary(name):
    """Every bound is tight for the even distribution."""
    family, layout = family_of(name), Layout(8)
    network, batch = (
        s.random_network(family),
        layout.batch([([], [4, 5, 6, 7] * 2)] * 1500, *[range(1500)] * 2, s.T5_SPECIAL),
    )
    with torch.no_grad():
        network.unembedding.weight.zero_(), network.unembedding.bias.zero_()
        nats, tokens = family.negative_log_likelihood(network, batch, 0)
    assert (nats / tokens).item() == pytest.approx(math.log(13), rel=1e-5 if name == "ar" else 0.05)


def printed(capsys, *arguments):
    capsys.readouterr()
    elf("perplexity", *arguments)
    return json.loads(capsys.readouterr().out)


def test_perplexity_of_pairs_is_that_of_validation(jobs, files, capsys):
    run = fit("run", *jobs["pairs"], "--config", "baselines/ar", "--data.loss_rows", 7, *NO_SAMPLES)
    found = printed(capsys, files / "validation.jsonl", "--weights", run, "--batch_size", 3)
    assert found["perplexity"] == pytest.approx(events(run).Scalars("validation/perplexity")[-1].value, rel=1e-4)
    assert not found["is_bound"] and "standard_error" not in found
    assert "--text_column does not" in refusal(
        "perplexity", files / "train.jsonl", "--weights", run, "--text_column", 1
    )


def test_a_bound_says_so_and_names_its_noise_and_unknown_tokens(jobs, runs, capsys):
    run = fit("run", *jobs["text"], "--config", "baselines/mdlm", *NO_SAMPLES)
    Path("new.txt").write_text("the dog sees the elephant.\n" * 20)
    with pytest.warns(UserWarning, match="scored as <unk>"):
        found, again = (printed(capsys, "new.txt", "--weights", run, "--batch_size", size) for size in (1, 9))
    assert found["perplexity"] == pytest.approx(again["perplexity"], rel=1e-4)
    assert found["is_bound"] and found["standard_error"] > 0 and found["unknown_tokens"] == 20
    Path("empty.txt").write_text("")
    assert "empty.txt" in refusal("perplexity", "empty.txt", "--weights", run)
    assert "no likelihood" in refusal("perplexity", "new.txt", "--weights", runs["text"])


def peak_bytes(work):
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    changes = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(changes, key=lambda event: event.start_ns())))


@pytest.mark.slow
@pytest.mark.parametrize("name", DISTILLED)
def test_distilling_long_rows_takes_at_most_twice_the_memory_of_training(name):
    """With few blocks the logits weigh most, so this is the hard case."""
    family, layout = family_of(name, "tiny"), Layout(1024)
    network = family.new_network(torch.arange(32100), s.T5_SPECIAL)
    teacher, batch = deepcopy(network), layout.batch([([], range(3, 1027))] * 2, range(2), range(2), s.T5_SPECIAL)
    peaks = []
    for own in None, teacher:
        peaks.append(peak_bytes(lambda own=own: total(losses_of(family, network, batch, own))[0].backward()))
        network.zero_grad()
    print(f"{name}: {peaks[0] / 1e9:.2f} GB in training, {peaks[1] / 1e9:.2f} GB in distillation")
    assert peaks[1] <= 2 * peaks[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_elf_bs_size_steps_and_samples_within_12_gb(name, shared):
    job = f"--config text --config baselines/{name} --trainer.default_root_dir run --trainer.max_steps 1"
    job += " --data.batch_size 2 --data.loss_rows 1 --model.schedule.warmup_steps 0"
    job += " --evaluation.num_samples 1 --evaluation.sweep null --evaluation.judge null"
    process = start(
        "fit", *job.split(), "--data.train", shared / "openwebtext", *["--sampler.steps", 1] * (name != "ar")
    )
    output, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    assert status == 0, output
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    print(f"{name}: {peak:.2f} GB")
    assert report("run")["protocol"]["length"] == 1024 and peak < 12
    shutil.rmtree("run")  # its checkpoint takes 1.5 GB


@pytest.mark.parametrize("name", ["ar", "e2d2"])
def test_blocks_with_masks_compile_whole_and_run_in_bf16(name, monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    graphs.compiled.cache_clear()
    family, batch = family_of(name), s.random_rows()
    network = s.random_network(family)
    plain = mean_loss(family.losses(network, batch, 0, 0)).item()
    accelerate(network, bf16=True, compile_blocks=True, checkpoint_activations=True)
    loss = mean_loss(family.losses(network, batch, 0, 0))
    loss.backward()
    assert loss.item() == pytest.approx(plain, rel=0.02)
    batch = batch[torch.arange(1)]  # one graph is enough
    with torch.no_grad():
        tokens = family.sample(network, batch, family.Sampler(), s.rngs_of(batch))
    assert torch.equal(tokens[batch.is_source], batch.tokens[batch.is_source])
    graphs.compiled.cache_clear(), torch.compiler.reset()
