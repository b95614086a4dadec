"""What ELF-CE and ReLF share: a flow whose network predicts tokens, which a fixed table turns into an embedding."""

from abc import ABC, abstractmethod
from typing import Generic

from torch import Tensor
from torch.nn import functional as F

from elf_lightning.core.batch import Batch
from elf_lightning.core.family import NetworkT, SamplerT
from elf_lightning.core.randomness import Rngs
from elf_lightning.core.sampling import Extras
from elf_lightning.layers.linear import linear
from elf_lightning.runtime.errors import require


def expected_embedding(table: Tensor, logits: Tensor, classes: Tensor | None = None) -> Tensor:
    """x̂ = softmax(logits) · E. The (N, k) logits are those of `classes`, or else of all."""
    p = logits.softmax(-1)
    return linear(p, table.T) if classes is None else F.embedding_bag(classes, table, mode="sum", per_sample_weights=p)


def require_finite(values: Tensor) -> None:
    require(values.isfinite().all(), "Sampling gave values that are not finite. The weights are off.")


class TokenFlow(ABC, Generic[NetworkT, SamplerT]):
    """How such a family samples. It goes before `Family` among its bases, and its network has a buffer `table`."""

    @abstractmethod
    def write(self, network: NetworkT, given: Batch, sampler: SamplerT, rngs: Rngs, extras: Extras) -> Tensor:
        """(B, L) token ids."""

    def sample(self, network: NetworkT, given: Batch, sampler: SamplerT, rngs: Rngs) -> Tensor:
        return self.sample_with(network, given, sampler, rngs, Extras())

    def sample_with(self, network: NetworkT, given: Batch, sampler: SamplerT, rngs: Rngs, extras: Extras) -> Tensor:
        shape = (given.tokens.shape[1], network.get_buffer("table").shape[1])
        require(extras.noise is None or extras.noise.shape[1:] == shape, f"noise must have rows of the shape {shape}.")
        return self.write(network, given, sampler, rngs, extras)
