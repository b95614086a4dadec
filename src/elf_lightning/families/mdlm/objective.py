"""MDLM's corruption and loss."""

from typing import Literal

import torch
from torch import Tensor

from elf_lightning.core.batch import Batch, to_device
from elf_lightning.families.common.rows import cross_entropy, intact_share
from elf_lightning.families.common.transformer import MaskedTransformer

Weighting = Literal["bound", "even"]


def masks_at(t: Tensor, batch: Batch, uniform: Tensor) -> Tensor:
    """(B, L) the positions that are masked at each row's time."""
    return (uniform < 1 - intact_share(t)[:, None]) & ~batch.is_source


def masked_classes(network: MaskedTransformer, batch: Batch, masked: Tensor) -> Tensor:
    return network.classes_of(batch).masked_fill(to_device(masked, network.device), network.classes)


def masked_loss(
    network: MaskedTransformer, batch: Batch, t: Tensor, masked: Tensor, weighting: Weighting
) -> tuple[Tensor, Tensor]:
    """The sum and its weight: over positions for the `bound`, and over each row's mean where it is `even`."""
    counts = batch.in_loss.sum(1)
    scale, weight = (1 / t, counts.sum()) if weighting == "bound" else (1 / counts.clamp(min=1), torch.tensor(len(t)))
    features = network(masked_classes(network, batch, masked), is_source=batch.is_source)
    loss = cross_entropy(network, features, batch.tokens, (masked & batch.in_loss) * scale[:, None])
    return loss, to_device(weight.float(), network.device)
