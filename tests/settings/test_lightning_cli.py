"""A stock LightningCLI runs our module and data."""

import json
import sys
from pathlib import Path

import pytest
import torch
import yaml
from lightning.pytorch.cli import LightningCLI

from elf_lightning import ELF, PairDataModule, Pipeline, load_experiment
from elf_lightning.families.elf import ELFFamily
from elf_lightning.settings.classes import parameters
from elf_lightning.settings.mappings import leaves, without

SMALL = (
    "--model.network.depth 1 --model.network.width 32 --model.network.heads 2 --model.vocabulary corpus "
    "--model.embedder GaussianTable --model.embedder.width 16 --model.objective.decode_noise_scale 1 "
    "--model.network.prediction VelocityPrediction --model.prompt_share 0.25 "
    "--model.optimizer elf_lightning.training.optimizers.AdamW "
    "--model.optimizer.lr 0.01 --model.sampler.steps 2 --trainer.callbacks+=elf_lightning.EMA --trainer.max_steps 2"
)


@pytest.fixture
def cli(monkeypatch):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["main.py", *map(str, words)])
        return LightningCLI(ELF, PairDataModule, seed_everything_default=False)

    return run


def test_it_fits_validates_tests_and_predicts_and_its_saved_config_repeats_the_run(cli, files):
    data = ["--data.train", files / "train.jsonl", "--data.validation", files / "validation.jsonl"]
    data += ["--data.length", 32, "--data.batch_size", 4, "--trainer.accelerator", "cpu"]
    first = cli("fit", *SMALL.split(), *data)
    config, saved = Path(first.trainer.log_dir, "config.yaml"), first.trainer.checkpoint_callback.best_model_path
    model = json.loads(torch.load(saved)["elf"])["settings"]["model"]
    assert (model["prompt_share"], model["objective"]["decode_noise_scale"]) == (0.25, 1)
    assert (model["optimizer"]["class_path"], model["optimizer"]["lr"]) == ("AdamW", 0.01)
    assert model["embedder"] == {"class_path": "GaussianTable", "width": 16, "seed": 0}

    again = cli("fit", "--config", config).model.network.state_dict()
    assert all(torch.equal(again[name], tensor) for name, tensor in first.model.network.state_dict().items())
    validated = cli("validate", "--config", config, "--ckpt_path", saved).trainer.callback_metrics["validation/loss"]
    tested = cli("test", "--config", config, "--ckpt_path", saved).trainer.callback_metrics["test/loss"]
    assert validated == tested > 0
    assert cli("fit", "--config", config, "--ckpt_path", saved, "--trainer.max_steps", 3).trainer.global_step == 3

    # The checkpoint brings its network, and the command line still chooses the sampler.
    predicted = cli("predict", *data, "--ckpt_path", saved, "--model.sampler.steps", 3).trainer.predict_loop.predictions
    sources = [json.loads(line)["source"] for line in (files / "validation.jsonl").read_text().splitlines()]
    assert sum(predicted, []) == Pipeline.from_pretrained(saved, device="cpu")(sources, sampler={"steps": 3})  # noqa: RUF017


def test_it_offers_every_setting_of_the_model_and_the_data(cli, capsys):
    with pytest.raises(SystemExit):
        cli("fit", "--print_config")
    printed = capsys.readouterr().out
    offered = {key.replace(".init_args", "") for key, _ in leaves(yaml.safe_load(printed))}
    ours = load_experiment("pairs").settings
    wanted = leaves({name: without(ours[name], "class_path", "network.prediction") for name in ("model", "data")})
    assert {key for key, _ in wanted} <= offered and "Unable to serialize" not in printed
    assert list(parameters(ELF))[: len(parameters(ELFFamily))] == list(parameters(ELFFamily))
