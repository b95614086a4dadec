"""Stopping at an optimizer step, on all ranks, whichever of them a signal reaches."""

import signal
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.utilities import rank_zero_info

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGUSR1") if hasattr(signal, name)]


class Stopped(SystemExit):
    """A job has saved and stopped. Its exit status is 128 plus the signal, so no script takes it for done."""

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
    """While a Trainer runs, SIGTERM, SIGUSR1 and Ctrl-C only set `received`. Lightning's handlers save nothing."""

    def __init__(self) -> None:
        self.received = 0
        self._previous: dict[int, Any] = {}

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._previous = {number: signal.signal(number, self._note) for number in _SIGNALS}

    def on_validation_start(self, trainer: Trainer, module: Any) -> None:
        if trainer.state.fn != "fit":  # the Trainer restores the earlier handlers as it ends
            self.on_train_start(trainer, module)

    def on_test_start(self, trainer: Trainer, module: Any) -> None:
        self.on_train_start(trainer, module)

    def stop_if_received(self, trainer: Trainer) -> None:
        """Every rank must call this, at a point where no training is unsaved."""
        if received := highest(trainer, self.received)[0]:
            rank_zero_info("\nStopped. No training is lost, and the same command continues.")
            raise Stopped(received)

    def _note(self, number: int, frame: Any) -> None:
        self.received = number

    def on_train_end(self, trainer: Trainer, *_: Any) -> None:
        while self._previous:
            signal.signal(*self._previous.popitem())

    def on_exception(self, trainer: Trainer, *_: Any) -> None:
        self.on_train_end(trainer)
