"""Duo's network."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from elf_lightning.families.common.transformer import TimedShape, TimedTransformer
from elf_lightning.tokenizer import SpecialIds


class DuoNetwork(TimedTransformer):
    def __init__(self, shape: TimedShape, token_ids: Tensor, special: SpecialIds) -> None:
        super().__init__(shape, token_ids, special)
        self.source_mark = nn.Parameter(torch.zeros(shape.width))  # a replaced token looks like any other

    def blend(self, classes: Tensor, shares: Tensor) -> Tensor:
        """(B, L, width) inputs that mix the (B, L, k) classes."""
        table = self.unembedding.weight
        mixed = F.embedding_bag(classes.flatten(0, 1), table, mode="sum", per_sample_weights=shares.flatten(0, 1))
        return mixed.unflatten(0, classes.shape[:2]) * self.width**0.5

    def forward(self, embedded: Tensor, noise_level: Tensor, is_source: Tensor) -> Tensor:
        """`noise_level` is each row's −log α."""
        return self.after_time(embedded + self.source_mark * is_source[..., None], self.time(noise_level), is_source)
