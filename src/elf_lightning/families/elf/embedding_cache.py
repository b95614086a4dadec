"""Keeping the embeddings of a small corpus, where the encoder would cost more than the network that is trained."""

from dataclasses import dataclass
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from elf_lightning.core.batch import Batch, rows_where, to_device
from elf_lightning.core.prompts import with_prompts
from elf_lightning.data.order import epoch_order
from elf_lightning.data.rows import Rows
from elf_lightning.networks import Embedder, Network

_CHUNK = 16


@dataclass(frozen=True)
class Prompts:
    """The prompts of one run's training rows."""

    share: float
    seed: int

    def __call__(self, batch: Batch) -> Batch:
        return with_prompts(batch, self.share, self.seed)


class EmbeddingCache:
    """Embeds like its embedder, but keeps the first training rows that fit in `gigabytes`, as fp16.

    Rows are always embedded in the same chunks, so their values do not depend on when or where a run first meets them.
    A chunk holds neighbours in the first epoch's order, so that each of its steps embeds little more than its own rows.
    """

    def __init__(self, embedder: Embedder, rows: Rows, width: int, gigabytes: float) -> None:
        self.embedder, self.rows = embedder, rows
        length = rows.layout.length
        self.capacity = min(len(rows), int(gigabytes * 1e9 / (2 * length * width))) if embedder.flops(length) else 0
        self._kept = torch.empty(self.capacity, length, width, dtype=torch.float16)
        self._chunks: set[int] = set()
        self._prompts: Prompts | None = None
        self._order = self._chunk_of = np.empty(0, np.int64)

    @staticmethod
    def shared(embedder: Embedder, rows: Rows, width: int, gigabytes: float) -> "EmbeddingCache":
        """The cache of an earlier stage, if that is still in use and holds the same: distillation's rounds do."""
        key = repr([type(embedder), embedder.given_arguments(), embedder.statistics, rows.folder, len(rows), gigabytes])
        return _IN_USE.get(key) or _IN_USE.setdefault(key, EmbeddingCache(embedder, rows, width, gigabytes))

    @property
    def filled(self) -> float:
        """The share of its rows that are embedded already."""
        return min(1.0, len(self._chunks) * _CHUNK / self.capacity) if self.capacity else 1.0

    def __call__(self, network: Network, batch: Batch, drop_source: Tensor, prompts: Prompts) -> Tensor:
        """`prompts` has made `batch` from stored rows."""
        if prompts != self._prompts and self.capacity:
            order = epoch_order(len(self.rows), prompts.seed, 0)
            self._chunks, self._prompts, self._order = set(), prompts, order[order < self.capacity]
            self._chunk_of = self._order.argsort() // _CHUNK
        is_kept = (batch.index >= 0) & (batch.index < self.capacity) & ~drop_source
        if not is_kept.any():
            return self.embedder(network, batch, drop_source)
        for chunk in set(self._chunk_of[batch.index[is_kept].numpy()].tolist()) - self._chunks:
            index = self._order[chunk * _CHUNK : (chunk + 1) * _CHUNK]
            self._kept[torch.from_numpy(index)] = self.embedder(network, prompts(self.rows.batch(index))).half().cpu()
            self._chunks.add(chunk)
        x = to_device(self._kept[torch.where(is_kept, batch.index, 0)], network.device).float()
        if len(fresh := rows_where(~is_kept)):
            x[to_device(fresh, x.device)] = self.embedder(network, batch[fresh], drop_source[fresh])
        return x


_IN_USE: WeakValueDictionary[str, EmbeddingCache] = WeakValueDictionary()
