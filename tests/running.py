"""Running `elf` and reading what it leaves."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from elf_lightning import ElfError
from elf_lightning.commands import cli

ROOT = Path(__file__).parents[1]
NO_SAMPLES = ["--evaluation.num_samples", 0]


def elf(*arguments):
    cli.run([str(argument) for argument in arguments])


def fit(folder, *arguments):
    elf("fit", *arguments, "--trainer.default_root_dir", folder)
    return Path(folder)


def refusal(*arguments):
    """The message with which a command is refused."""
    with pytest.raises(ElfError) as caught:
        elf(*arguments)
    return str(caught.value)


def start(*arguments, launcher=(), **variables):
    """`elf` in a process of its own."""
    command = [sys.executable, *launcher, "-m", "elf_lightning", *arguments]
    environment = (
        os.environ
        | {"PYTHONPATH": f"{ROOT / 'src'}{os.pathsep}{ROOT}"}
        | {name: str(value) for name, value in variables.items()}
    )
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    return subprocess.Popen(list(map(str, command)), env=environment, **options)


def finish(*processes, succeeds=True):
    """The output of these processes. One that hangs is killed with its children, and fails the test."""
    outputs = []
    for process in processes:
        try:
            outputs.append(process.communicate(timeout=400)[0])
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, 9)
            raise
        assert (process.returncode == 0) == succeeds, outputs[-1]
    return "".join(outputs)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def fault(name, /, **arguments):
    """The flag that adds a callback from `tests.faults`."""
    return [f"--trainer.callbacks+={json.dumps({'class_path': f'tests.faults.{name}', 'init_args': arguments})}"]


def checkpoint(run):
    return torch.load(Path(run, "checkpoints", "last.ckpt"))


def assert_same_run(run, other, tolerance=0.0):
    """In weights, EMA and optimizer moments: bit for bit, or each tensor to a relative error."""
    ours, theirs = checkpoint(run), checkpoint(other)
    assert ours["global_step"] == theirs["global_step"]
    pairs = [
        (name, ours[part][name], tensor) for part in ("state_dict", "ema") for name, tensor in theirs[part].items()
    ]
    moments = [saved["optimizer_states"][0]["state"] for saved in (ours, theirs)]
    pairs += [
        (f"{key} {i}", moments[0][i][key], tensor) for i, own in moments[1].items() for key, tensor in own.items()
    ]
    for name, own, right in pairs:
        assert (own.double() - right.double()).norm() <= tolerance * right.double().norm(), (
            name,
            (own - right).norm() / right.double().norm(),
        )


def records(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def report(run):
    return json.loads(Path(run, "frontier.json").read_text())


def events(run):
    return EventAccumulator(str(run)).Reload()
