"""A strategy that trains copies of the model in other processes hands the result back."""

import pickle

import pytest

from elf_lightning import ELF, EMA, Checkpoints, Pipeline
from tests.running import free_port
from tests.training.ranks import leave_process_group
from tests.training.small import new_data, new_model, same_weights, trainer


def test_the_model_is_the_trained_one_afterwards(monkeypatch):
    """`ddp_spawn` differs only in that it pickles the model, and in the seconds that its imports take."""
    leave_process_group()
    monkeypatch.setenv("MASTER_PORT", str(free_port()))  # or the launcher would leave its own behind
    model, forking = new_model(), trainer(EMA(0.5), Checkpoints(), strategy="ddp_notebook", devices=2, max_epochs=1)
    forking.fit(model, new_data())
    last, path = forking.callback_metrics["validation/loss"].item(), forking.checkpoint_callback.best_model_path
    assert same_weights(ELF.load_from_checkpoint(path, raw_weights=True).state_dict(), model.state_dict())
    assert model.pipeline()(["dog und cat"]) == Pipeline.from_pretrained(path)(["dog und cat"])
    assert forking.validate(pickle.loads(pickle.dumps(model)), new_data())[0]["validation/loss"] == pytest.approx(last)
    forking.save_checkpoint("later.ckpt")
    assert same_weights(model.average.tensors, ELF.load_from_checkpoint("later.ckpt").network.state_dict())
