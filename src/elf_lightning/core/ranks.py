"""Sharing work between the processes of a job. With one process, each function is trivial."""

from collections.abc import Callable
from typing import Any

import torch
from torch import distributed

from elf_lightning.runtime.errors import ElfError, first_line


def rank_and_count() -> tuple[int, int]:
    return (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)


def rank_slice(total: int, rank: int, ranks: int) -> range:
    """A rank's part of `total` items. The parts cover them once, also where they do not divide."""
    return range(total * rank // ranks, total * (rank + 1) // ranks)


def all_reduce_max(device: torch.device, *values: int) -> list[int]:
    """Each value's maximum over the ranks."""
    if rank_and_count()[1] == 1:
        return list(values)
    tensor = torch.tensor(values, device=device)
    distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
    return tensor.tolist()


def gather_or_raise(work: Callable[[], Any]) -> list[Any]:
    """Every rank's result of `work`. If it fails on any rank it fails on all, so that none is left waiting."""
    result, failure, cause = None, None, None
    try:
        result = work()
    except Exception as error:
        cause = error
        failure = str(error) if isinstance(error, ElfError) else f"{type(error).__name__}: {first_line(error)}"
    outcomes: list[Any] = [(result, failure)]
    if distributed.is_initialized():
        outcomes = [None] * distributed.get_world_size()
        distributed.all_gather_object(outcomes, (result, failure))
    if failure := next((failure for _, failure in outcomes if failure), None):
        raise ElfError(failure) from cause
    return [result for result, _ in outcomes]
