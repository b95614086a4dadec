"""Filling the masked positions of a block, which MDLM and E2D2 share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from elf_lightning.core.batch import rows_where, to_device
from elf_lightning.families.common.categorical import TokenSampler, draw_classes, most_likely, over_logits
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


class _Places(NamedTuple):
    """Some positions of the state.

    Attributes:
        has_any: (B,) on the host, whether a row has any.
        rows: (N,) on the device, the row of each.
        columns: (N,) likewise.
    """

    has_any: Tensor
    rows: Tensor
    columns: Tensor


@dataclass(frozen=True)
class Unmasking:
    """Fills positions of a (B, n) `state` of classes, in place. Only a `threshold` makes it wait for the device.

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
            places = _Places(now.any(1), *to_device(now.nonzero(), self.state.device).T)
            features, draws = self._features_at(places), uniform[..., 1][now]
            drawn = draw_classes(self.head, features, self.sampler, draws)
            if len(late := rows_where(revealed_in[now] == steps)):
                draws, late = draws[late], to_device(late, drawn.device)
                drawn[late] = draw_classes(self.head, features[late], _GREEDY, draws)
            self.state[places.rows, places.columns] = drawn
            self.show(places.has_any)
            masked = masked & ~now

    def by_confidence(self, masked: Tensor, earlier: Tensor) -> None:
        """The device knows which positions are left, and the host how many."""
        device, threshold, length = self.state.device, self.sampler.threshold, masked.shape[1]
        size = left = masked.sum(1)
        steps, masked = size.clamp(1, self.sampler.steps), to_device(masked, device)
        for step in range(1, int(steps.max()) + 1):
            if not left.any():
                break
            flat = masked.flatten().byte().argsort(descending=True, stable=True)[: int(left.sum())]
            places = _Places(left > 0, flat // length, flat % length)
            confidence, proposals = torch.full(masked.shape, torch.inf, device=device), self.state.clone()
            confidence[places[1:]], proposals[places[1:]] = self._propose(places, earlier)
            left = torch.minimum(size * (steps - step) // steps, left - 1).clamp(min=0)
            rank = confidence.argsort(dim=1, descending=True, stable=True).flip(1).argsort(1)  # ties: left first
            staying = masked & (rank < to_device(left, device)[:, None])
            if threshold < 1:
                staying &= ~(confidence >= threshold)
                left = staying.sum(1).cpu()
            self.state.copy_(torch.where(masked & ~staying, proposals, self.state))
            self.show(places.has_any)
            masked = staying

    def _propose(self, places: _Places, earlier: Tensor) -> tuple[Tensor, Tensor]:
        """The probability and the class of the most likely token at each place."""
        penalty = self.sampler.repetition_penalty

        def surest(logits: Tensor, part: slice) -> Tensor:
            if penalty != 1:
                logits = logits.log_softmax(-1) * torch.where(earlier[places.rows[part]], penalty, 1)
            p = logits.softmax(-1)
            return torch.stack([p.amax(-1), most_likely(p)], 1)

        confidence, classes = over_logits(self.head, self._features_at(places), surest).unbind(1)
        return confidence, classes.long()

    def _features_at(self, places: _Places) -> Tensor:
        number_among_them = to_device(places.has_any.cumsum(0) - 1, self.state.device)
        return self.features(rows_where(places.has_any))[number_among_them[places.rows], places.columns]
