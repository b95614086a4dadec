"""Filling the masked positions of a block, which MDLM and E2D2 share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from elf_lightning.core.batch import rows_where, to_device
from elf_lightning.families.common.categorical import TokenSampler, draw_classes, over_logits
from elf_lightning.families.common.rows import END
from elf_lightning.runtime.errors import require, require_at_least, require_positive

_GREEDY = TokenSampler(temperature=0)


@dataclass(frozen=True)
class UnmaskingSampler(TokenSampler):
    """How the masks of a block become tokens.

    Args:
        rule: `ancestral` reveals positions in random order and draws their tokens. `confidence` fixes the most likely
            tokens, the surest first, and draws nothing.
        steps: Steps for each block. No block takes more passes than it has positions.
        threshold: With `confidence`, a token is also fixed once its probability reaches this.
        repetition_penalty: With `confidence`, multiplies the log-probability of tokens written in earlier blocks.
    """

    rule: Literal["ancestral", "confidence"] = "ancestral"
    steps: int = 1024
    threshold: float = 1.0
    repetition_penalty: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, steps=self.steps)
        require_positive(threshold=self.threshold, repetition_penalty=self.repetition_penalty)
        unused = ("temperature", "nucleus") if self.rule == "confidence" else ("threshold", "repetition_penalty")
        for name in unused:
            require(getattr(self, name) == 1, f"{name} has no effect with the {self.rule} rule. Leave it at 1.")

    def fixed_by(self) -> str | None:
        return "the confidence rule" if self.rule == "confidence" else None


@dataclass(frozen=True)
class Unmasking:
    """Fills positions of a (B, n) `state` of classes, in place.

    Attributes:
        head: Gives the logits.
        features: From row numbers, on the host, to the (rows, n, width) features for the present `state`.
        show: Is called after each pass, with a (B,) mask of the rows that it has changed.
    """

    state: Tensor
    head: nn.Linear
    features: Callable[[Tensor], Tensor]
    sampler: UnmaskingSampler
    show: Callable[[Tensor], None] = lambda _: None

    def fill(self, masked: Tensor, uniform: Tensor, earlier: Tensor) -> None:
        """Fill the (B, n) `masked` positions. Each has two `uniform`s. `earlier` is (B, V), the tokens to penalise."""
        if self.sampler.rule == "ancestral":
            self.ancestral(masked, uniform)
        else:
            self.by_confidence(masked, earlier)

    def ancestral(self, masked: Tensor, uniform: Tensor, end: float = END) -> None:
        """A position is masked at time t with chance t, so its first uniform is the time at which it is revealed.

        The network does not see the time. So each pass takes every row to its own next step that reveals something,
        and only those positions get logits. What is still masked at the `end` takes its most likely token.
        """
        steps = self.sampler.steps
        revealed_in = ((1 - uniform[..., 0]) / (1 - end) * steps).long().clamp(max=steps)
        while masked.any():
            now = masked & (revealed_in == revealed_in.masked_fill(~masked, steps).amin(1, keepdim=True))
            features, is_late = self._features_at(now), revealed_in[now] == steps
            drawn = draw_classes(self.head, features, self.sampler, uniform[..., 1][now])
            if is_late.any():
                drawn[is_late] = draw_classes(self.head, features[is_late], _GREEDY, uniform[..., 1][now][is_late])
            self._put(now, drawn)
            masked = masked & ~now

    def by_confidence(self, masked: Tensor, earlier: Tensor) -> None:
        size = masked.sum(1)
        steps = size.clamp(1, self.sampler.steps)
        for step in range(1, int(steps.max()) + 1):
            if not masked.any():
                break
            confidence, proposals = torch.full(masked.shape, torch.inf), torch.zeros_like(masked, dtype=torch.long)
            confidence[masked], proposals[masked] = self._propose(masked, earlier)
            staying = torch.minimum(size * (steps - step) // steps, masked.sum(1) - 1)
            rank = confidence.argsort(dim=1, descending=True, stable=True).flip(1).argsort(1)  # ties: left first
            is_sure = (confidence >= self.sampler.threshold) & (self.sampler.threshold < 1)
            now = masked & ((rank >= staying[:, None]) | is_sure)
            self._put(now, to_device(proposals[now], self.state.device))
            masked = masked & ~now

    def _propose(self, masked: Tensor, earlier: Tensor) -> tuple[Tensor, Tensor]:
        """The probability and the class of the most likely token at each masked position, on the host."""
        rows, penalty = to_device(rows_where(masked), earlier.device), self.sampler.repetition_penalty

        def most_likely(logits: Tensor, part: slice) -> Tensor:
            if penalty != 1:
                logits = logits.log_softmax(-1) * torch.where(earlier[rows[part]], penalty, 1)
            return torch.stack(logits.softmax(-1).max(-1), 1)

        confidence, classes = over_logits(self.head, self._features_at(masked), most_likely).cpu().unbind(1)
        return confidence, classes.long()

    def _features_at(self, where: Tensor) -> Tensor:
        rows = rows_where(where.any(1))
        return self.features(rows)[where[rows].nonzero(as_tuple=True)]

    def _put(self, where: Tensor, classes: Tensor) -> None:
        self.state[where.nonzero(as_tuple=True)] = classes
        self.show(where.any(1))
