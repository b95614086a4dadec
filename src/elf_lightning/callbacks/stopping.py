"""Stopping at an optimizer step, on all ranks, whichever of them a signal reaches."""

import signal
import threading
from types import FrameType

from lightning.pytorch import Trainer
from lightning.pytorch.utilities import rank_zero_info

from elf_lightning.core.ranks import all_reduce_max
from elf_lightning.runtime.signals import STOP_SIGNALS


class Stopped(SystemExit):
    """A job has saved and stopped. Its exit status is 128 plus the signal, so no script takes it for done."""

    def __init__(self, received: int) -> None:
        super().__init__(128 + received)


class SignalFlag:
    """SIGTERM, SIGUSR1 and Ctrl-C only set `received`. Lightning's own handlers save nothing."""

    def __init__(self) -> None:
        self.received = 0

    def listen(self) -> None:
        """Until the running Trainer ends, which restores the handlers that it found."""
        self.received = 0
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                signal.signal(number, self._note)

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.received = number

    def stop(self, received: int, message: str) -> Stopped:
        self.received = 0
        rank_zero_info(f"\n{message}")
        return Stopped(received)

    def stop_if_received(self, trainer: Trainer) -> None:
        """Every rank must call this, at a point where no training is unsaved."""
        if received := all_reduce_max(trainer.strategy.root_device, self.received)[0]:
            raise self.stop(received, "Stopped. No training is lost, and the same command continues.")


#: A process has one handler for each signal, and so one flag.
signals = SignalFlag()
