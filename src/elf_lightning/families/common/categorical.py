"""From logits to tokens. Draws are in float64: float32 would cut off the rare tokens, and so flatter Gen. PPL."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from elf_lightning.core.batch import to_device
from elf_lightning.core.randomness import Rngs
from elf_lightning.core.sampling import BaseSampler
from elf_lightning.layers.chunked import chunks
from elf_lightning.runtime.errors import require_at_least, require_positive, require_within

#: In float64, 4 MB.
CACHED_NUMBERS = 2**19


@dataclass(frozen=True)
class TokenSampler(BaseSampler):
    """How a token is drawn from the network's prediction.

    Args:
        temperature: Divides the logits. At 0 the most likely token is taken.
        nucleus: Draw only from the most likely tokens that together reach this probability.
    """

    temperature: float = 1.0
    nucleus: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, temperature=self.temperature)
        require_positive(nucleus=self.nucleus)
        require_within(0, 1, nucleus=self.nucleus)

    def probabilities(self, logits: Tensor) -> Tensor:
        """(N, V) in float64."""
        logits = (logits.cpu() if logits.is_mps else logits).double()  # Apple's MPS has no float64
        if self.temperature == 0:
            return F.one_hot(logits.argmax(-1), logits.shape[-1]).double()
        p = (logits / self.temperature).softmax(-1)
        if self.nucleus == 1:
            return p
        ordered, order = p.sort(dim=-1, descending=True, stable=True)
        nucleus = ordered * (ordered.cumsum(-1) - ordered <= self.nucleus)
        return torch.empty_like(p).scatter_(-1, order, nucleus / nucleus.sum(-1, keepdim=True))


def uniform_rows(rngs: Rngs, *shape: int) -> Tensor:
    """Float64 on [0, 1), on the host."""
    return torch.from_numpy(np.array([rng.random(shape) for rng in rngs]).reshape(len(rngs), *shape))


def draw(weights: Tensor, uniform: Tensor) -> Tensor:
    """A class for each row of (N, V) weights, by inverting their running sum at one uniform."""
    running = weights.cumsum(-1)
    point = (1 - to_device(uniform, running.device))[:, None] * running[:, -1:]  # above 0, so no weight of 0 is hit
    return torch.searchsorted(running, point)[:, 0].clamp(max=weights.shape[-1] - 1)


def most_likely(logits: Tensor) -> Tensor:
    """`argmax(-1)`, which numpy finds ten times as fast on a CPU."""
    return torch.from_numpy(logits.float().numpy(force=True).argmax(-1)) if logits.is_cpu else logits.argmax(-1)


def over_logits(head: nn.Linear, features: Tensor, choose: Callable[[Tensor, slice], Tensor]) -> Tensor:
    """What `choose` makes of the logits of (N, width) features, a few positions at a time. N is at least 1."""
    parts = chunks(len(features), head.out_features, features.device)
    return torch.cat([choose(head(features[part]), part) for part in parts])


def draw_over_logits(head: nn.Linear, features: Tensor, choose: Callable[[Tensor, slice], Tensor]) -> Tensor:
    """`over_logits` for work in float64. A CPU does it much faster in pieces that stay in its cache."""

    def in_pieces(logits: Tensor, part: slice) -> Tensor:
        size = max(1, CACHED_NUMBERS // head.out_features)
        pieces = zip(logits.split(size), range(part.start, part.stop, size), strict=True)
        return torch.cat([choose(piece, slice(start, start + len(piece))) for piece, start in pieces])

    return over_logits(head, features, in_pieces if features.is_cpu else choose)


def draw_classes(head: nn.Linear, features: Tensor, sampler: TokenSampler, uniform: Tensor) -> Tensor:
    drawn = draw_over_logits(head, features, lambda logits, part: draw(sampler.probabilities(logits), uniform[part]))
    return drawn.to(features.device)
