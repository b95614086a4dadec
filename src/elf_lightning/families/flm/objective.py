"""FLM's loss: the cross-entropy of each token, given the noisy state."""

import torch
from torch import Tensor
from torch.nn import functional as F

from elf_lightning.core.batch import Batch
from elf_lightning.families.common.rows import at
from elf_lightning.families.flm.clock import time_of
from elf_lightning.families.flm.network import FLMNetwork, Noise, capped, noisy_state, predict


def flm_loss(network: FLMNetwork, batch: Batch, tau: Tensor, noise: Noise) -> Tensor:
    """Summed over the positions in the loss."""
    state = noisy_state(network, batch, time_of(tau, network.classes), noise, torch.arange(len(batch)))
    features, x = (at(y, batch.in_loss) for y in (predict(network, batch, state, tau), network.classes_of(batch)))
    return network.unembedding.chunked_loss(features, _cross_entropy, lambda part: [x[part]])


def _cross_entropy(logits: Tensor, x: Tensor) -> Tensor:
    return F.cross_entropy(capped(logits), x, reduction="none")
