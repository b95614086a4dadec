"""What the mathematics asks of a network."""

from collections.abc import Iterable
from typing import Protocol

from torch import Tensor, nn


class Denoiser(Protocol):
    def denoise(self, z: Tensor, c: Tensor, t: Tensor, guidance: Tensor) -> Tensor:
        """Clean embeddings for every row."""


class DualModeNetwork(Denoiser, Protocol):
    @property
    def blocks(self) -> Iterable[nn.Module]:
        """The blocks that the denoise rows go through."""

    def get_submodule(self, target: str) -> nn.Module:
        """As any module's. The weights of the loss are in `objective`."""

    def __call__(self, z: Tensor, c: Tensor, t: Tensor, guidance: Tensor, denoise_rows: int) -> tuple[Tensor, Tensor]:
        """Clean embeddings for the first `denoise_rows` rows, and decoding features for the others."""

    def token_loss(self, features: Tensor, tokens: Tensor, weights: Tensor) -> Tensor:
        """The weighted sum of the tokens' cross-entropies, from (N, D) decoding features."""
