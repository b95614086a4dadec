import os
import subprocess
import sys

from tests.training.small import new_data, new_model, trainer

IMPORTING = """
import os, signal, threading
import torch
def state():
    return dict(os.environ), threading.active_count(), signal.getsignal(signal.SIGTERM), torch.get_num_threads()
before = state()
from elf_lightning import Pipeline
assert state() == before
"""


def test_importing_changes_nothing_in_the_process(monkeypatch):
    monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    subprocess.run([sys.executable, "-c", IMPORTING], check=True)


def test_a_trainer_and_a_pipeline_stop_the_threads_from_spinning(monkeypatch):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    model = new_model()
    for start in lambda: trainer(max_steps=1).fit(model, new_data()), model.pipeline:
        monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)
        start()
        assert os.environ["GOMP_SPINCOUNT"] == "1000"
