"""Which rows of a batch are still being written, for samplers that go from left to right."""

from collections.abc import Callable

import torch
from torch import Tensor

from elf_lightning.core.batch import rows_where, to_device
from elf_lightning.core.network import TokenNetwork
from elf_lightning.core.passes import count_pass
from elf_lightning.core.watching import show_classes
from elf_lightning.layers.positions import padded_size

#: Asking which rows have ended makes the host wait for the device. A CPU is asked every time.
TOKENS_PER_CHECK = 12


class OpenRows:
    """The rows that still go through the network. One that has ended may stay for a while, and counts for nothing.

    Attributes:
        numbers: Their numbers in the batch, on the device.
        on_host: The same on the host.
        is_open: On the device, whether each still takes tokens. The sampler closes them.
    """

    def __init__(self, network: TokenNetwork, count: int) -> None:
        self._network, self._count, self._checked_at = network, count, 0
        self.on_host, self.numbers = torch.arange(count), torch.arange(count, device=network.device)
        self.is_open = torch.ones_like(self.numbers, dtype=torch.bool)

    def count_pass(self, times: Tensor | int = 1) -> None:
        count_pass(self.numbers, self.is_open * times)

    def show(self, classes: Callable[[], Tensor], changed: Tensor | bool = True) -> None:
        """The open rows among those `changed` have taken a step, after which the whole batch is `classes`."""
        took_step = self.is_open.new_zeros(self._count).index_copy_(0, self.numbers, self.is_open & changed)
        show_classes(self._network, classes, took_step)

    def thin_out(self, written: int) -> Tensor | None:
        """Now and then, let ended rows go. If any go, it returns the places of those that stay, on the host.

        The last open rows move into the gaps, so that most keep their places.
        """
        if not self.is_open.is_cpu and written < self._checked_at + TOKENS_PER_CHECK:
            return None
        self._checked_at, is_open, device = written, self.is_open.cpu(), self.is_open.device
        left = int(is_open.sum())
        count = left and padded_size(left, len(is_open), device)
        if count == len(is_open):
            return None
        staying, last = torch.arange(count), count + rows_where(is_open[count:])
        staying[rows_where(~is_open[:count])[: len(last)]] = last
        self.on_host, places = self.on_host[staying], to_device(staying, device)
        self.numbers, self.is_open = self.numbers[places], self.is_open[places]
        return staying
