"""Embeddings without context, for any tokenizer."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from elf_lightning.core.batch import Batch, to_device
from elf_lightning.networks.embedded import EmbeddedNetwork
from elf_lightning.networks.embedders import Embedder
from elf_lightning.runtime.errors import require_at_least


class GaussianTable(Embedder):
    """A frozen table of standard normal rows.

    Args:
        width: Width of an embedding.
        seed: Seed of the table.
    """

    def __init__(self, width: int = 512, seed: int = 0) -> None:
        require_at_least(1, width=width)
        require_at_least(0, seed=seed)
        self.width, self.seed = width, seed
        self._rows: dict[int, Tensor] = {}

    def _row(self, token: int) -> Tensor:
        if token not in self._rows:  # numpy's legacy stream is frozen, so a stored model always finds its table again
            self._rows[token] = torch.from_numpy(np.random.RandomState([self.seed, token]).randn(self.width)).float()
        return self._rows[token]

    def raw(self, network: EmbeddedNetwork, batch: Batch, drop_source: Tensor) -> Tensor:
        present, places = batch.tokens.unique(return_inverse=True)
        table = torch.stack([self._row(token) for token in present.tolist()])
        return to_device(table, network.device)[to_device(places, network.device)]


class LearnedTable(Embedder):
    """The rows of the network's unembedding, scaled to unit RMS at every step.

    Args:
        width: Width of an embedding.
    """

    tied = True

    def __init__(self, width: int = 512) -> None:
        require_at_least(1, width=width)
        self.width = width

    def raw(self, network: EmbeddedNetwork, batch: Batch, drop_source: Tensor) -> Tensor:
        classes = network.unembedding.classes(to_device(batch.tokens, network.device))
        return F.rms_norm(F.embedding(classes, network.unembedding.weight), (self.width,), eps=1e-12)
