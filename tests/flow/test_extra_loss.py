"""The docs' alignment loss, and one on the prediction."""

import re
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback

from elf_lightning import ElfError, Pipeline
from elf_lightning.flow import ExtraLoss, Objective
from tests.running import NO_SAMPLES, ROOT, assert_same_run, checkpoint, elf, events, fit, refusal
from tests.training.ranks import on_two_ranks
from tests.training.small import TABLE, new_data, new_model, same_weights, trainer

HEAD = "network.objective.alignment_head.0.weight"


def test_the_alignment_loss_resumes_exactly_and_trains_the_same_under_fsdp(jobs, monkeypatch):
    page = (ROOT / "docs/ablations.md").read_text()
    Path("alignment.py").write_text(re.search(r"# alignment.py\n(.*?)```", page, re.DOTALL)[1])
    Path("mine.yaml").write_text(re.search(r"# alignment.yaml\nextends: \w+\n(.*?)```", page, re.DOTALL)[1])
    monkeypatch.syspath_prepend(".")
    plain = [*jobs["pairs"], *NO_SAMPLES, *TABLE, "--model.network.depth", 2]
    job = [*plain, "--config", "mine.yaml"]
    early = checkpoint(fit("resumed", *job, "--trainer.max_steps", 2))["state_dict"][HEAD]
    assert_same_run(fit("resumed", *job), fit("whole", *job))
    assert not torch.equal(early, checkpoint("whole")["state_dict"][HEAD])
    assert 0 < events("whole").Scalars("validation/alignment")[-1].value < 0.5

    sharded = ["--config", "hardware/fsdp", "--model.micro_batch_size", 1, "--model.activation_checkpointing", "true"]
    on_two_ranks("fit", *job, *sharded, "--trainer.default_root_dir", "sharded")
    assert_same_run("sharded", "whole", 1e-4)

    elf("export", "--weights", "whole", "--config", "mine.yaml", "--output", "export")
    assert Pipeline.from_pretrained("export")("ein Hund") == Pipeline.from_pretrained("whole")("ein Hund")
    assert HEAD in checkpoint(fit("tuned", *job, "--weights", "export", "--trainer.max_steps", 1))["state_dict"]
    fit("plain", *plain, "--trainer.max_steps", 1)
    assert "extra_losses" in refusal("fit", *job, "--trainer.default_root_dir", "plain")


@dataclass(frozen=True)
class Absolute(ExtraLoss):
    def loss(self, outputs, _):
        assert [h.shape for h in outputs.hidden] == [(*outputs.batch.tokens.shape, 16)] * 2
        return ((outputs.prediction - outputs.x).abs().mean(-1) * outputs.weights).sum()


def test_a_loss_on_the_prediction_needs_no_further_pass_and_is_exact_over_micro_batches():
    class CountPasses(Callback):
        def on_train_start(self, _, model):
            model.register_forward_hook(lambda *_: passes.append(1))

    data, passes, models = new_data(), [], []
    for factor, rows in (None, 2), (0.0, 2), (1.0, 2), (1.0, 5):
        objective = Objective(extra_losses={} if factor is None else {"absolute": Absolute(factor)})
        models.append(new_model(2, objective=objective, micro_batch_size=rows, optimizer=torch.optim.SGD))
        trainer(CountPasses(), max_steps=3, limit_val_batches=0).fit(models[-1], data)
    plain, idle, split, whole = (model.state_dict() for model in models)
    assert same_weights(plain, idle) and not same_weights(plain, split) and len(passes) == 3 * (3 + 3 + 3 + 1)
    torch.testing.assert_close(split, whole, rtol=1e-4, atol=1e-9)


def test_a_name_that_is_logged_already_is_refused():
    with pytest.raises(ElfError, match="cannot be named 'loss'"):
        Objective(extra_losses={"loss": Absolute()})
