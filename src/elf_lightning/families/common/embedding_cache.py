"""Keeping the embeddings of a small corpus, where the encoder would cost more than the network that is trained."""

import time
from dataclasses import dataclass, replace
from itertools import accumulate, takewhile
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from elf_lightning.core.batch import Batch, rows_where, to_device
from elf_lightning.core.family import CacheFilling
from elf_lightning.core.prompts import with_prompts
from elf_lightning.data.order import epoch_order
from elf_lightning.data.rows import Rows
from elf_lightning.networks import Embedder
from elf_lightning.networks.embedded import EmbeddedNetwork

_CHUNK = 16


@dataclass(frozen=True)
class Prompts:
    """The prompts of one run's training rows."""

    share: float
    seed: int

    def __call__(self, batch: Batch) -> Batch:
        return with_prompts(batch, self.share, self.seed)


def without_fill(batch: Batch) -> Batch:
    """The rows up to the last valid position of any."""
    end = max(2, int(batch.is_valid.sum(1).max()))
    return replace(batch, **{name: value[:, :end] for name, value in vars(batch).items() if value.dim() == 2})


class EmbeddingCache:
    """Embeds like its embedder, but keeps the first training rows that fit in `gigabytes`, as fp16.

    Rows are always embedded in the same chunks, so their values do not depend on when or where a run first meets them.
    A chunk holds neighbours in the first epoch's order, so that each of its steps embeds little more than its own rows.
    With `skips_fill` it holds rows of one length instead, and the values beyond a row's end mean nothing.

    Attributes:
        lengths: The positions of each row that is kept.
    """

    def __init__(self, embedder: Embedder, rows: Rows, width: int, gigabytes: float, skips_fill: bool) -> None:
        self.embedder, self.rows, self.width, self.skips_fill = embedder, rows, width, skips_fill
        length = rows.layout.length
        positions = gigabytes * 1e9 / (2 * width) if embedder.flops(length) else 0
        lengths = (sum(map(len, rows[index])) if skips_fill else length for index in range(len(rows)))
        self.lengths = np.diff([0, *takewhile(lambda end: end <= positions, accumulate(lengths))])
        self.capacity = len(self.lengths)
        self._chunks: dict[int, Tensor] = {}
        self._seconds = 0.0
        self._prompts: Prompts | None = None
        self._order = self._places = np.empty(0, np.int64)

    @staticmethod
    def shared(embedder: Embedder, rows: Rows, *settings: *tuple[int, float, bool]) -> "EmbeddingCache":
        """The cache of an earlier stage, if that is still in use and holds the same: distillation's rounds do."""
        key = repr([type(embedder), embedder.given_arguments(), embedder.statistics, rows.folder, len(rows), settings])
        return _IN_USE.get(key) or _IN_USE.setdefault(key, EmbeddingCache(embedder, rows, *settings))

    @property
    def filled(self) -> float:
        """The share of its rows that are embedded already."""
        return min(1.0, len(self._chunks) * _CHUNK / self.capacity) if self.capacity else 1.0

    def filling(self) -> CacheFilling:
        total, held = int(self.lengths.sum()), sum(chunk.shape[:2].numel() for chunk in self._chunks.values())
        return CacheFilling(self._seconds, held / max(1, total), 2 * self.width * total / 1e9, not self.skips_fill)

    def flops(self) -> float:
        """The operations that fill it."""
        return float(sum(map(self.embedder.flops, self.lengths.tolist())))

    def __call__(self, network: EmbeddedNetwork, batch: Batch, drop_source: Tensor, prompts: Prompts) -> Tensor:
        """`prompts` has made `batch` from stored rows."""
        is_cached = (batch.index >= 0) & (batch.index < self.capacity) & ~drop_source
        if not is_cached.any():
            return self.embedder(network, batch, drop_source)
        if prompts != self._prompts:
            order = (
                self.lengths.argsort(kind="stable") if self.skips_fill else epoch_order(len(self.rows), prompts.seed, 0)
            )
            self._chunks, self._prompts, self._order = {}, prompts, order[order < self.capacity]
            self._places = self._order.argsort()
        x = torch.zeros(*batch.tokens.shape, self.width, dtype=torch.float16)
        for row in rows_where(is_cached).tolist():
            chunk, place = divmod(int(self._places[batch.index[row]]), _CHUNK)
            values = self._chunk(network, chunk, prompts)[place, : x.shape[1]]
            x[row, : len(values)] = values
        x = to_device(x, network.device).float()
        if len(fresh := rows_where(~is_cached)):
            x[to_device(fresh, x.device)] = self.embedder(network, batch[fresh], drop_source[fresh])
        return x

    def _chunk(self, network: EmbeddedNetwork, number: int, prompts: Prompts) -> Tensor:
        if number not in self._chunks:
            started = time.perf_counter()
            rows = prompts(self.rows.batch(self._order[number * _CHUNK : (number + 1) * _CHUNK]))
            self._chunks[number] = self.embedder(network, without_fill(rows) if self.skips_fill else rows).half().cpu()
            self._seconds += time.perf_counter() - started
        return self._chunks[number]


_IN_USE: WeakValueDictionary[str, EmbeddingCache] = WeakValueDictionary()
