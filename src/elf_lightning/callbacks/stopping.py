"""Stopping at an optimizer step, on all ranks, whichever of them a signal reaches."""

import signal
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGUSR1") if hasattr(signal, name)]


class Stopped(SystemExit):
    """Training has saved and stopped. Its exit status is 128 plus the signal, so no script takes it for done."""

    def __init__(self, received: int) -> None:
        super().__init__(128 + received)


def highest(trainer: Trainer, *values: int) -> list[int]:
    """Each value's maximum over the ranks."""
    if trainer.world_size == 1:
        return list(values)
    tensor = torch.tensor(values, device=trainer.strategy.root_device)
    torch.distributed.all_reduce(tensor, torch.distributed.ReduceOp.MAX)
    return tensor.tolist()


class SignalFlag(Callback):
    """While training, SIGTERM, SIGUSR1 and Ctrl-C only set `received`. Lightning's handlers save nothing."""

    def __init__(self) -> None:
        self.received = 0
        self._previous: dict[int, Any] = {}

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._previous = {number: signal.signal(number, self._note) for number in _SIGNALS}

    def _note(self, number: int, frame: Any) -> None:
        self.received = number

    def on_train_end(self, trainer: Trainer, *_: Any) -> None:
        while self._previous:
            signal.signal(*self._previous.popitem())

    def on_exception(self, trainer: Trainer, *_: Any) -> None:
        self.on_train_end(trainer)
