"""Counting the network passes of each sample from the calls that its sampler makes."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn


@dataclass
class PassCounter:
    """The passes of one batch. The rows that the network was called with are shared evenly among the samples, unless
    the sampler has said by `count_pass` whose they were."""

    samples: int
    network_rows: int = 0
    by_sample: Tensor | None = None

    def passes(self) -> list[float]:
        return [self.network_rows / self.samples] * self.samples if self.by_sample is None else self.by_sample.tolist()


_ACTIVE: ContextVar[PassCounter | None] = ContextVar("pass_counter", default=None)


@contextmanager
def counting_passes(network: nn.Module, samples: int) -> Iterator[PassCounter]:
    """Count this thread's calls of `network`. An inner count takes its calls away from an outer one."""
    counter = PassCounter(samples)

    def count_call(_: nn.Module, positional: tuple[Any, ...], named: dict[str, Any]) -> None:
        if _ACTIVE.get() is counter:
            counter.network_rows += next(
                (len(y) for y in (*positional, *named.values()) if torch.is_tensor(y)), samples
            )

    outer = _ACTIVE.set(counter)
    try:
        with network.register_forward_pre_hook(count_call, with_kwargs=True):
            yield counter
    finally:
        _ACTIVE.reset(outer)


def count_rows(rows: int) -> None:
    """For a call of the network within a compiled graph, where no hook runs."""
    if counter := _ACTIVE.get():
        counter.network_rows += rows


def count_pass(rows: Tensor, times: Tensor | int = 1) -> None:
    """A pass has served these `rows` of the batch. A sampler whose rows finish apart calls this for every pass."""
    if counter := _ACTIVE.get():
        if counter.by_sample is None:
            counter.by_sample = rows.new_zeros(counter.samples)
        counter.by_sample.index_add_(0, rows, torch.ones_like(rows) * times)
