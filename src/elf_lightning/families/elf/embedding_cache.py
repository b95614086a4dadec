"""Keeping the embeddings of a small corpus, where the encoder would cost more than the network that is trained."""

from collections.abc import Callable
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from elf_lightning.core.batch import Batch, rows_where, to_device
from elf_lightning.data.rows import Rows
from elf_lightning.networks import Embedder, Network

_CHUNK = 16


class EmbeddingCache:
    """Embeds like its embedder, but keeps the first training rows that fit in `gigabytes`, as fp16.

    Rows are always embedded in the same chunks, so their values do not depend on when or where a run first meets them.
    """

    def __init__(self, embedder: Embedder, rows: Rows, width: int, gigabytes: float) -> None:
        self.embedder, self.rows = embedder, rows
        length = rows.layout.length
        self.capacity = min(len(rows), int(gigabytes * 1e9 / (2 * length * width))) if embedder.flops(length) else 0
        self._kept = torch.empty(self.capacity, length, width, dtype=torch.float16)
        self._chunks: set[int] = set()
        self._prompts: object = None

    @staticmethod
    def shared(embedder: Embedder, rows: Rows, width: int, gigabytes: float) -> "EmbeddingCache":
        """The cache of an earlier stage, if that is still in use and holds the same: distillation's rounds do."""
        key = repr([type(embedder), embedder.given_arguments(), embedder.statistics, rows.folder, len(rows), gigabytes])
        return _IN_USE.get(key) or _IN_USE.setdefault(key, EmbeddingCache(embedder, rows, width, gigabytes))

    @property
    def filled(self) -> float:
        """The share of its rows that are embedded already."""
        return min(1.0, len(self._chunks) * _CHUNK / self.capacity) if self.capacity else 1.0

    def __call__(
        self, network: Network, batch: Batch, drop_source: Tensor, add_prompts: Callable[[Batch], Batch]
    ) -> Tensor:
        """`add_prompts` has made `batch` from stored rows. It must compare equal for as long as it does the same."""
        if add_prompts != self._prompts:
            self._chunks, self._prompts = set(), add_prompts
        is_kept = (batch.index >= 0) & (batch.index < self.capacity) & ~drop_source
        if not is_kept.any():
            return self.embedder(network, batch, drop_source)
        for chunk in set((batch.index[is_kept] // _CHUNK).tolist()) - self._chunks:
            index = range(chunk * _CHUNK, min((chunk + 1) * _CHUNK, self.capacity))
            self._kept[index.start : index.stop] = self.embedder(network, add_prompts(self.rows.batch(index)))
            self._chunks.add(chunk)
        x = to_device(self._kept[torch.where(is_kept, batch.index, 0)], network.device).float()
        if len(fresh := rows_where(~is_kept)):
            x[to_device(fresh, x.device)] = self.embedder(network, batch[fresh], drop_source[fresh])
        return x


_IN_USE: WeakValueDictionary[str, EmbeddingCache] = WeakValueDictionary()
