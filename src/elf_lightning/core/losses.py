"""Losses as sums with their weights. Sums add up over micro-batches and ranks, and are divided once."""

from torch import Tensor

#: For each part of a loss, by the name that it is logged under: its sum, and the weight that the sum is divided by.
Losses = dict[str, tuple[Tensor, Tensor]]


def total(losses: Losses) -> tuple[Tensor, Tensor]:
    """The sum and the weight of all parts together. Training minimises their quotient."""
    sums, weights = zip(*losses.values(), strict=True)
    return sum(sums[1:], sums[0]), sum(weights[1:], weights[0])


def mean_loss(losses: Losses) -> Tensor:
    loss_sum, weight = total(losses)
    return loss_sum / weight


def means(losses: Losses) -> dict[str, float]:
    """The whole loss, and the mean of each part that has any weight. This waits for the device."""
    parts = {name: (loss_sum / weight).item() for name, (loss_sum, weight) in losses.items() if weight > 0}
    return parts | {"loss": mean_loss(losses).item()}
