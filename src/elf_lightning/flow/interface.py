"""What the mathematics asks of a network."""

from typing import Protocol

from torch import Tensor


class DualModeNetwork(Protocol):
    def __call__(self, z: Tensor, c: Tensor, t: Tensor, guidance: Tensor, denoise_rows: int) -> tuple[Tensor, Tensor]:
        """Clean embeddings for the first `denoise_rows` rows, and decoding features for the others."""

    def denoise(self, z: Tensor, c: Tensor, t: Tensor, guidance: Tensor) -> Tensor:
        """Clean embeddings for every row."""

    def token_loss(self, features: Tensor, tokens: Tensor, weights: Tensor) -> Tensor:
        """The weighted sum of the tokens' cross-entropies, from (N, D) decoding features."""
