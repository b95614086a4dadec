"""Losses as sums with their weights. Sums add up over micro-batches and ranks, and are divided once."""

from typing import NamedTuple

import torch
from torch import Tensor

#: For each part of a loss, by the name that it is logged under: its sum, and the weight that the sum is divided by.
#: The plain pairs form one term, and so share the sum of their weights as their denominator.
Losses = dict[str, tuple[Tensor, Tensor]]


class Term(NamedTuple):
    """A part with a denominator of its own, so that it changes no other. Without any weight it takes the others'."""

    sum: Tensor
    weight: Tensor


def has_terms(losses: Losses) -> bool:
    return any(isinstance(part, Term) for part in losses.values())


def weights_of(losses: Losses) -> dict[str, Tensor]:
    return {name: weight.detach() for name, (_, weight) in losses.items()}


def total(losses: Losses, weights: dict[str, Tensor] | None = None) -> tuple[Tensor, Tensor]:
    """The sum and the weight whose quotient training minimises.

    For a micro-batch with a `Term`, `weights` are those of the whole global batch. The sums then add up.
    """
    weights = weights or weights_of(losses)
    shared = [name for name, part in losses.items() if not isinstance(part, Term)] or list(losses)[:1]
    weight = sum((weights[name] for name in shared[1:]), weights[shared[0]])
    sums = [
        loss_sum if name in shared else loss_sum * torch.where(weights[name] > 0, weight / weights[name], 1)
        for name, (loss_sum, _) in losses.items()
    ]
    return sum(sums[1:], sums[0]), weight


def stacked(losses: Losses) -> Tensor:
    """(parts, 2), without gradient: the form in which losses are added up."""
    return torch.stack([torch.stack(part) for part in losses.values()]).detach()


def unstacked(values: Tensor, like: Losses) -> Losses:
    rows = zip(like.items(), values, strict=True)
    return {name: Term(*row) if isinstance(part, Term) else (row[0], row[1]) for (name, part), row in rows}


def mean_loss(losses: Losses) -> Tensor:
    loss_sum, weight = total(losses)
    return loss_sum / weight


def means(losses: Losses) -> dict[str, float]:
    """The whole loss, and the mean of each part that has any weight. This waits for the device."""
    parts = {name: (loss_sum / weight).item() for name, (loss_sum, weight) in losses.items() if weight > 0}
    return parts | {"loss": mean_loss(losses).item()}
