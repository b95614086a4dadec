"""Tokens to the embeddings that the flow lives in. An embedder's weights are not trained with the network."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from elf_lightning.core.batch import Batch, rows_where, to_device
from elf_lightning.networks.embedded import EmbeddedNetwork
from elf_lightning.runtime.configurable import Configurable
from elf_lightning.tokenizer import Tokenizer


class Embedder(Configurable):
    """Embeds rows as `(raw − mean) / std`. It loads nothing until it is used.

    Source positions may lie anywhere in a row. They see only each other, and where a row's source is dropped, no other
    position sees them.
    """

    #: Of an embedding.
    width: int
    #: The embeddings are the unembedding's rows, so they change with training and need a class for every token.
    tied = False
    #: (mean, std) of the raw embeddings, or each channel's mean and then each channel's std. Where it is None, a new
    #: run measures it on its own data.
    statistics: tuple[float, ...] | None = (0.0, 1.0)
    #: The tokenizer whose ids it reads. None where any will do.
    tokenizer_name: str | None = None
    #: Whether `measure` takes each channel's own statistics.
    normalises_channels = False
    #: The `model:` settings of the first stage that trains its weights, where it needs one.
    pretraining: dict[str, Any] | None = None

    def raw(self, network: EmbeddedNetwork, batch: Batch, drop_source: Tensor) -> Tensor:
        """(B, L, D) on the network's device. The values at a dropped source are never used."""
        raise NotImplementedError

    def fetch(self) -> None:
        """Download all that embedding needs."""

    def tensors(self) -> dict[str, Tensor]:
        """Weights that can be found nowhere else, so that checkpoints and exports must carry them."""
        return {}

    def load(self, tensors: dict[str, Tensor]) -> None:
        """Take those weights, from a stored model or from the first stage that has trained them."""

    def check(self, tokenizer: Tokenizer, length: int) -> None:
        """Raise if the tokenizer's ids mean something else to this embedder, or if its rows cannot be that long."""

    def flops(self, length: int) -> float:
        """Operations to embed one row."""
        return 0.0

    def __call__(self, network: EmbeddedNetwork, batch: Batch, drop_source: Tensor | None = None) -> Tensor:
        assert self.statistics is not None
        raw = self.raw(network, batch, _keep_all(batch) if drop_source is None else drop_source)
        if len(self.statistics) == 2:
            return (raw - self.statistics[0] if self.statistics[0] else raw) / self.statistics[1]
        mean, std = to_device(torch.tensor(self.statistics), raw.device).view(2, -1)
        return (raw - mean) / std

    def given(self, network: EmbeddedNetwork, batch: Batch) -> Tensor:
        """(B, L, D): the embeddings of the source positions, and zero elsewhere. Later columns are not encoded."""
        if not batch.is_source.any():
            return torch.zeros(*batch.tokens.shape, network.embedding_width, device=network.device)
        end = max(2, int(rows_where(batch.is_source.any(0))[-1]) + 1)
        is_source = batch.is_source[:, :end]
        alone = replace(batch, tokens=batch.tokens[:, :end], is_source=is_source, is_valid=is_source, in_loss=is_source)
        x = self(network, alone).masked_fill(~to_device(is_source, network.device)[..., None], 0)
        return F.pad(x, (0, 0, 0, batch.tokens.shape[1] - x.shape[1]))

    def measure(self, network: EmbeddedNetwork, batch: Batch) -> None:
        """Take the statistics from the valid positions of these rows."""
        values = torch.cat([self.raw(network, part, _keep_all(part)).cpu()[part.is_valid] for part in batch.split(4)])
        measured = torch.stack([values.mean(), values.std()])
        if self.normalises_channels:  # the floor keeps a channel that hardly varies in these rows from blowing up
            spread = values.std(0, correction=0)
            measured = torch.cat([values.mean(0), spread.clamp(min=0.1 * spread.median())])
        # Rounded, so that machines which sum in another order still agree.
        self.statistics = tuple(float(f"{value:.3g}") for value in measured.tolist())


def _keep_all(batch: Batch) -> Tensor:
    return torch.zeros(len(batch), dtype=torch.bool)
