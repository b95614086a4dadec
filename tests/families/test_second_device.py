"""Every family trains, is evaluated, samples and is distilled on an imitated GPU."""

import pytest
import torch

from elf_lightning import Pipeline, load_experiment
from elf_lightning.training.module import LanguageModel
from tests.families.shipped import FAMILIES, STORIES, WRITERS, config_for
from tests.imitated_gpu import imitated_gpu
from tests.running import NO_SAMPLES, elf, fit, report

pytestmark = [
    pytest.mark.filterwarnings("ignore:The number of training batches"),
    pytest.mark.usefixtures("no_pictures"),
]
#: The first step may set things up, and the last is logged. The one between may not wait.
THREE_STEPS = ["--trainer.accelerator", "cuda", "--trainer.max_steps", 3, "--trainer.log_every_n_steps", 50]
#: Settings that take another way through a family's sampler than its default does.
OTHER_SAMPLERS = {
    "AR": [{"temperature": 0, "beams": 2}, {"nucleus": 0.5}],
    "Duo": [{"tail": "greedy", "temperature": 0}],
    "E2D2": [{"rule": "confidence", "repetition_penalty": 1.5}],
    "FLM": [{"rule": "jump", "gamma": 0.5}],
    "MDLM": [{"rule": "confidence", "repetition_penalty": 1.5, "block_size": 8}],
}


@pytest.fixture
def waits_in_steps(monkeypatch):
    """For each training step on the imitated GPU, where the host has waited."""
    steps, training_step = [], LanguageModel.training_step

    def watched(model, batch):
        assert model.network.device.type == "cuda"
        gpu.waits.clear()
        result = training_step(model, batch)
        steps.append(sorted(set(gpu.waits)))
        return result

    monkeypatch.setattr(LanguageModel, "training_step", watched)
    with imitated_gpu() as gpu:
        yield steps


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_trains_on_pairs_is_evaluated_and_is_distilled(name, jobs, waits_in_steps):
    samples = ["--evaluation.sweep", "null"] if name in WRITERS else NO_SAMPLES
    job = [*jobs["pairs"][:2], "--config", config_for(name), *jobs["pairs"][2:]]
    run = fit("run", *job, *THREE_STEPS, *samples)
    assert name not in WRITERS or report(run)["points"][0]["figures"]["passes"] > 0
    if rounds := FAMILIES[name].Rounds:
        one_round = ["--distill.rounds", "[2]"] * hasattr(rounds(), "rounds")
        flags = [*THREE_STEPS, "--distill.max_steps", 3, *one_round, *NO_SAMPLES]
        elf("distill", "--weights", run, *flags, "--trainer.default_root_dir", "student")
    assert waits_in_steps[1::3] == [[]] * (2 if rounds else 1)


@pytest.mark.parametrize("name", WRITERS)
def test_a_family_trains_on_text_and_samples_as_on_the_host(name, jobs, waits_in_steps):
    run = fit("run", *jobs["text"][:2], "--config", config_for(name), *jobs["text"][2:], *THREE_STEPS, *NO_SAMPLES)
    assert waits_in_steps[1] == []
    on_host, on_gpu = (Pipeline.from_pretrained(run, device=device) for device in ("cpu", "cuda"))
    assert on_gpu.network.device.type == "cuda"
    prompts = ["the dog ", "a red ca", ""] + ["a <gap:2> tree<end>"] * on_gpu.family.fills_gaps
    for sampler in [{}, *OTHER_SAMPLERS.get(name, [])]:
        assert on_gpu(prompts, sampler=sampler) == on_host(prompts, sampler=sampler)


@pytest.mark.parametrize("name", WRITERS)
def test_a_sampler_waits_at_most_once_in_eight_tokens(name):
    experiment = load_experiment(
        "text", config_for(name), "smoke", settings={"data.train": STORIES * 40, "data.length": 66}
    )
    experiment.model.bind_data(experiment.data, training=True)
    with imitated_gpu() as gpu:
        pipeline = experiment.model.pipeline().to("cuda")
        pipeline.network.unembedding.bias.data[pipeline.network.token_ids == 1] = -100  # no EOS
        for sampler in [{}, *OTHER_SAMPLERS.get(name, [])]:
            sampler = sampler | {"block_size": 16} if "block_size" in sampler else sampler  # a wait for each
            samples = pipeline.stream(
                ["Anna "] * 2, heal=False, sampler=sampler | ({} if name == "AR" else {"steps": 16})
            )
            gpu.waits.clear()
            assert next(samples)[0].passes > 8
            assert len(gpu.waits) <= 64 / 8, gpu.waits


def test_elf_with_its_encoder_and_a_judge_and_all_that_it_takes(jobs, waits_in_steps):
    run = fit("run", *jobs["text"], *THREE_STEPS, "--evaluation.sweep", "null", "--evaluation.prompt_tokens", 2)
    assert waits_in_steps[1] == [] and report(run)["points"][0]["figures"]["gen_ppl"] > 1
    options = {"rewrite": 0.5, "noise": torch.randn(1, 32, 512), "trajectory": True}
    on_host, on_gpu = (Pipeline.from_pretrained(run, device=device) for device in ("cpu", "cuda"))
    assert next(on_gpu.stream("the dog", **options)) == next(on_host.stream("the dog", **options))


@pytest.mark.parametrize(
    "operation",
    [
        lambda host, device: host + device,
        lambda host, device: host[device.long()],
        lambda host, device: torch.stack([host[0], device[0]]),
        lambda host, device: device.numpy(),
        lambda host, device: device.normal_(generator=torch.Generator()),
        lambda host, device: host.expand(2, 2).pin_memory(),
    ],
)
def test_the_imitation_refuses_what_cuda_does(operation):
    with imitated_gpu(), pytest.raises((RuntimeError, TypeError)):
        operation(torch.ones(2), torch.ones(2, device="cuda"))


def test_the_imitation_notes_each_wait():
    with imitated_gpu() as gpu:
        host, device = torch.tensor([0, 1]), torch.ones(2, device="cuda")
        assert (device[host.pin_memory().to("cuda", non_blocking=True)] * host[1]).is_cuda and not gpu.waits
        assert device[host].is_cuda and host.to("cuda").is_cuda and device.cpu().is_cpu and device[device > 0].any()
    assert [wait.split()[0] for wait in gpu.waits] == ["index", "copy", "copy", "index", "__bool__"]
