"""Watching samples form. A sampler calls `show_step` after each of its steps, which is free while nobody watches."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor
from torch.nn import functional as F

from elf_lightning.core.network import TokenNetwork

#: In place of a token id, a position that is still masked.
MASKED = -1
Watcher = Callable[[Callable[[], Tensor], Tensor | None], None]
_ACTIVE: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watching(watcher: Watcher | None) -> Iterator[None]:
    """Hand the arguments of this thread's calls of `show_step` to `watcher`."""
    outer = _ACTIVE.set(watcher)
    try:
        yield
    finally:
        _ACTIVE.reset(outer)


def show_step(tokens: Callable[[], Tensor], rows: Tensor | None = None) -> None:
    """A step is done.

    Args:
        tokens: Gives the (B, L) token ids as they stand. Given positions, and those after an EOS, may hold anything.
            Rows that are shorter end there.
            It is called only for a watcher, and its passes are not counted.
        rows: The rows that took the step, by number or as a (B,) mask. By default all did.
    """
    if watcher := _ACTIVE.get():
        watcher(tokens, rows)


def show_classes(network: TokenNetwork, classes: Callable[[], Tensor], rows: Tensor | None = None) -> None:
    """As `show_step`, for places among the network's `token_ids`. The class after the last one is the mask."""
    show_step(lambda: F.pad(network.token_ids, (0, 1), value=MASKED)[classes()], rows)
