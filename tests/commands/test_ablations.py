import json
from pathlib import Path

import pytest
import torch

from elf_lightning import Pipeline, load_experiment
from elf_lightning.core.losses import mean_loss
from elf_lightning.data.layout import Layout
from elf_lightning.flow import DecoderObjective, Objective
from elf_lightning.flow.path import NOISE_SCALE, gap, per_row
from elf_lightning.networks import GaussianTable, LearnedTable, Network, T5TokenTable
from elf_lightning.settings.files import known_experiments
from elf_lightning.settings.mappings import differences
from elf_lightning.tokenizer import T5_SMALL, Tokenizer
from tests.recorded import T5_SPECIAL
from tests.running import NO_SAMPLES, checkpoint, elf, fit, report

SWEEPS = {"ablations/sampler": 24, "ablations/source_guidance": 5}
ABLATIONS = [name for name in known_experiments() if name.startswith("ablations/") and name not in SWEEPS]
BATCH = Layout(8).batch([([], [5, 6, 7, 5, 1])] * 10, range(10), range(10), T5_SPECIAL)
CPU = torch.device("cpu")
pytestmark = pytest.mark.usefixtures("no_pictures")


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """Stands in for a T5, faster and with another width and spread."""
    from transformers import T5Config, T5EncoderModel

    folder = tmp_path_factory.mktemp("encoder")
    model = T5EncoderModel(T5Config(d_model=24, d_kv=8, d_ff=16, num_layers=1, num_heads=2))
    torch.nn.init.constant_(model.encoder.final_layer_norm.weight, 3.0)
    model.save_pretrained(folder)
    (folder / "tokenizer.json").write_text(Tokenizer.load(T5_SMALL).definition)
    return folder


@pytest.mark.parametrize("ablation", ABLATIONS)
def test_an_ablation_trains_resumes_exports_and_samples(ablation, files, encoder):
    settings = load_experiment(ablation).settings
    flags = ["--config", ablation, "--config", "smoke", "--data.train", files / "text.txt", *NO_SAMPLES]
    if "name" in settings["model"]["embedder"]:
        flags += ["--model.embedder.name", encoder]
    first = checkpoint(fit("run", *flags, "--trainer.max_steps", 2))["ema"]
    last = checkpoint(fit("run", *flags))
    assert last["global_step"] == 4 and not torch.equal(
        first["denoise_head.weight"], last["ema"]["denoise_head.weight"]
    )
    elf("export", "--weights", "run", "--output", "export")
    assert Pipeline.from_pretrained("export")(num_samples=2) == Pipeline.from_pretrained("run")(num_samples=2)


@pytest.mark.parametrize("ablation", SWEEPS)
def test_a_sampler_ablation_sweeps_a_model_on_its_own_data(ablation, runs):
    flags = ["--sampler.steps", 8, "--evaluation.num_samples", 1, "--trainer.default_root_dir", "run"]
    elf("validate", "--weights", runs["pairs"], "--config", ablation, *flags)
    assert len(report("run")["points"]) == SWEEPS[ablation]
    assert report("run")["protocol"]["data"] == report(runs["pairs"])["protocol"]["data"]


def test_an_overlay_tunes_the_main_optimizer_and_not_the_first_stages():
    assert load_experiment("ablations/separate_decoder", "tiny").settings["model"]["optimizer"]["lr"] == 0.01


@pytest.mark.parametrize(
    ("ablation", "change"),
    [
        ("bottleneck_32", "model.network.bottleneck: 128 → 32"),
        ("bottleneck_512", "model.network.bottleneck: 128 → 512"),
        ("denoise_share_50", "model.objective.denoise_share: 0.8 → 0.5"),
        ("denoise_share_20", "model.objective.denoise_share: 0.8 → 0.2"),
        ("adaln_zero", "model.network.conditioning: ControlTokens → AdaLNZero"),
        ("embedding_encoder", "model.embedder.name: google-t5/t5-small → google-t5/t5-base"),
    ],
)
@pytest.mark.parametrize("overlays", [[], ["quickstart"]])
def test_an_ablation_changes_one_thing_under_any_overlay(ablation, change, overlays):
    base, varied = (load_experiment(name, *overlays).settings for name in ("owt/elf_b", f"ablations/{ablation}"))
    assert list(differences(base, varied).values()) == [change]


def network_of(ablation):
    model = load_experiment(f"ablations/{ablation}", "smoke").model.family
    return Network(model.architecture, 16, torch.arange(10)), model.objective


def test_the_bottleneck_and_the_denoise_share_take_effect():
    assert network_of("bottleneck_32")[0].inputs.narrow.out_features == 32
    assert network_of("denoise_share_20")[1].draw(BATCH, 0, 16, CPU).decode.sum() == 8


def test_v_and_noise_give_x_predictions_loss_for_the_same_clean_prediction():
    x, clean, objective = torch.randn(10, 8, 16), torch.randn(10, 8, 16), Objective(1.0, 0.0)
    draws = objective.draw(BATCH, 0, 16, CPU)
    t = per_row(draws.times[:, 0].clamp_(min=0.05))
    z = t * x + (1 - t) * NOISE_SCALE * draws.noise
    losses = []
    for name, output in {
        "x": clean,
        "v": (clean - z) / gap(t),
        "eps": (z - t * clean) / ((1 - t) * NOISE_SCALE),
    }.items():
        network = network_of(f"prediction_{name}_small")[0]
        network.denoise_head.register_forward_hook(lambda *_, output=output: output)
        losses.append(mean_loss(objective(network, x, BATCH, draws)).item())
    assert losses[1:] == pytest.approx(losses[:1] * 2, rel=1e-4)


def test_adaln_blocks_start_as_the_identity_and_see_no_control_tokens():
    network, h, t = network_of("adaln_zero")[0], torch.randn(2, 8, 32), torch.rand(2)
    lengths = []
    network.blocks[0].register_forward_pre_hook(lambda _, inputs: lengths.append(inputs[0].shape[1]))
    assert torch.equal(network.conditioning(network.blocks, h, t, t, t > 2), h) and lengths == [8]
    torch.nn.init.normal_(network.blocks[0].modulation.weight)
    assert not torch.equal(*(network.conditioning(network.blocks, h, t, t, mode) for mode in (t > 2, t < 2)))


def test_without_self_conditioning_the_last_prediction_is_ignored():
    (network, objective), z, t = network_of("no_self_conditioning"), torch.randn(2, 8, 16), torch.rand(2)
    torch.nn.init.normal_(network.denoise_head.weight)
    assert torch.equal(network.denoise(z, z, t, t), network.denoise(z, -z, t, t)) and objective.self_cond_share == 0


@pytest.mark.parametrize("kind", [T5TokenTable, GaussianTable, LearnedTable])
def test_a_table_embeds_without_context_and_only_the_learned_one_trains(kind):
    network, embedder = network_of("adamw")[0], kind(16) if kind is LearnedTable else kind()
    if embedder.statistics is None:
        embedder.measure(network, BATCH)
    x = embedder(network, BATCH)
    assert torch.equal(x[0, 0], x[0, 3]) and not torch.equal(x[0, 0], x[0, 1])
    assert x[BATCH.is_valid].square().mean().item() == pytest.approx(1, abs=0.1)
    assert x.requires_grad == (kind is LearnedTable)
    if kind is LearnedTable:
        assert torch.cosine_similarity(x[0, 0], network.unembedding.weight[5], 0).item() == pytest.approx(1)


def test_a_new_encoders_statistics_are_measured_and_stored(jobs, encoder):
    run = fit("run", *jobs["pairs"], "--model.embedder.name", encoder, *NO_SAMPLES)
    mean, std = json.loads(checkpoint(run)["elf"])["measured"]
    assert mean**2 + std**2 == pytest.approx(9, rel=0.02)
    assert Pipeline.from_pretrained(run).family.embedder.statistics == (mean, std)


def test_a_separate_decoder_trains_first_and_then_stands_still(files):
    fit(
        "run",
        "--config",
        "ablations/separate_decoder",
        "--config",
        "smoke",
        "--data.train",
        files / "text.txt",
        *NO_SAMPLES,
    )
    first, second = checkpoint(Path("run/first_stage"))["ema"], checkpoint("run")["ema"]
    assert first["decoder.head.bias"].any() and not first["denoise_head.weight"].any()
    assert second["denoise_head.weight"].any()
    assert all(torch.equal(t, second[name]) for name, t in first.items() if name.startswith(("decoder", "unembedding")))


def test_the_decoders_stage_masks_a_fifth_of_the_encoders_tokens():
    batch = Layout(100).batch([([], [5] * 90)] * 40, range(40), range(40), T5_SPECIAL)
    masked = DecoderObjective().for_tokenizer(Tokenizer.load(T5_SMALL)).encoder_input(batch, 0).tokens == 32099
    assert (
        masked[batch.is_valid].float().mean().item() == pytest.approx(0.2, abs=0.03)
        and not masked[~batch.is_valid].any()
    )
