"""Callbacks that make things go wrong at a chosen step."""

import os
import resource
import signal
from functools import partial

import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import Timer


class Signal(Callback):
    """Signal this process as the step begins, in the run whose folder ends with `within`, once."""

    def __init__(self, step: int, name: str = "SIGTERM", rank: int = 0, within: str = ""):
        self.step, self.name, self.rank, self.within = step, name, rank, within

    def on_train_batch_start(self, trainer, *_):
        if (trainer.global_step + 1, trainer.global_rank) == (
            self.step,
            self.rank,
        ) and trainer.default_root_dir.endswith(self.within):
            os.kill(os.getpid(), getattr(signal, self.name))


class SignalInValidation(Callback):
    def on_validation_start(self, *_):
        os.kill(os.getpid(), signal.SIGTERM)


class NotFinite(Callback):
    def __init__(self, first: int, last: int):
        self.steps = range(first, last + 1)

    def on_after_backward(self, trainer, module):
        if trainer.global_step + 1 in self.steps:
            module.network.denoise_head.bias.grad[0] = torch.nan


class FullDisk(Callback):
    """From this step on, the system refuses to let any file grow past 100 kB."""

    def __init__(self, step: int):
        self.step = step

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step + 1 == self.step:
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))

    def on_exception(self, *_):
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


class TraceOnly(Callback):
    """Compile without generating code, which takes a minute for each process on a CPU."""

    def on_fit_start(self, *_):
        torch.compile = partial(torch.compile, backend="aot_eager")


class TimeIsUp(Callback):
    """Put any Timer past its time."""

    def on_train_batch_start(self, trainer, *_):
        for timer in trainer.callbacks:
            if isinstance(timer, Timer):
                timer.load_state_dict({"time_elapsed": {"train": 1e6}})


class OutOfMemory(Callback):
    def __init__(self, step: int):
        self.step = step

    def on_after_backward(self, trainer, _):
        if trainer.global_step + 1 == self.step:
            raise MemoryError
