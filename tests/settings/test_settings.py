"""Every stated setting counts, and a stored model carries only those that work elsewhere."""

import json
from pathlib import Path

import pytest
import torch
from datasets import Dataset

from elf_lightning import ELF, ElfError, Pipeline, load_experiment
from elf_lightning.stages.job import Job
from tests.running import checkpoint, elf, refusal

STORED = Path(__file__).parents[1] / "weights/stored"
TEXTS = [f"Secret {number} costs ${{price}} a day." for number in range(60)]
QUICK = {"model.embedder": "GaussianTable", "evaluation.num_samples": 0, "trainer.max_steps": 1}


def trained(**settings):
    experiment = load_experiment("text", "smoke", settings=QUICK | {"trainer.default_root_dir": "run"} | settings)
    experiment.trainer().fit(experiment.model, experiment.data)
    return "run"


def test_flags_for_a_sweep_replace_the_files_but_not_each_other():
    axes = {"evaluation.sweep.steps": [1, 2], "evaluation.sweep.gamma": [0]}
    assert load_experiment("text", settings=axes).settings["evaluation"]["sweep"] == {"steps": [1, 2], "gamma": [0]}


def test_a_flag_for_prompts_is_refused_in_an_evaluation_without_them():
    flags = ["--weights", STORED / "format-2/export", "--sampler.source_guidance", 3]
    assert "needs --evaluation.prompt_tokens" in refusal("test", *flags)


@pytest.mark.parametrize("examples", [TEXTS, Dataset.from_dict({"text": TEXTS})])
def test_examples_from_memory_stay_out_of_a_checkpoint(examples):
    run = trained(**{"data.train": examples})
    assert "Secret" not in checkpoint(run)["elf"] and len(Pipeline.from_pretrained(run)()) == 1


def test_an_export_does_not_rank_by_a_metric_that_it_lacks():
    metrics = {"wer": {"class_path": "torchmetrics.text.WordErrorRate"}}
    run = trained(**{"data.train": TEXTS, "evaluation.metrics": metrics, "evaluation.quality": "wer"})
    elf("export", "--weights", run, "--output", "shared")
    assert Job(weights="shared").experiment().settings["evaluation"]["quality"] == "auto"


def test_the_papers_data_inherits_none_of_a_models_own_splits(files):
    run = trained(**dict.fromkeys(("data.train", "data.validation"), str(files / "text.txt")))
    assert Job(["owt/elf_b"], weights=run).experiment().settings["data"]["validation"] is None


def test_a_released_checkpoint_opens_as_a_module():
    path = STORED / "format-1/checkpoint.ckpt"
    assert ELF.load_from_checkpoint(path).describe().step == json.loads(torch.load(path)["elf"])["step"]


def test_an_optimizer_that_no_checkpoint_could_describe_is_refused():
    with pytest.raises(ElfError, match="partial"):
        ELF(optimizer=lambda weights: torch.optim.Adam(weights, lr=0.1))
