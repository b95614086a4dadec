"""The settings of FLM, and how its network, loss and sampler fit together."""

import torch
from torch import Tensor

from elf_lightning.core.batch import Batch
from elf_lightning.core.family import Family
from elf_lightning.core.losses import Losses
from elf_lightning.core.prompts import with_prompts
from elf_lightning.core.randomness import Rngs
from elf_lightning.families.common.rows import at, count_of, even_uniforms, filled, training_rngs
from elf_lightning.families.common.transformer import TimedShape
from elf_lightning.families.flm.fmlm import FMLM
from elf_lightning.families.flm.network import FLMNetwork, capped, draw_noise, noise_state, predict
from elf_lightning.families.flm.objective import flm_loss
from elf_lightning.families.flm.sampler import FLMSampler, write
from elf_lightning.runtime.errors import require_within
from elf_lightning.tokenizer import SpecialIds


class FLMFamily(Family[FLMNetwork, FLMSampler]):
    """A bidirectional transformer that predicts tokens from their noisy one-hot vectors.

    Args:
        network: The network's shape.
        prompt_share: Share of the text rows in which a random prefix or random spans are given, as a prompt is.
    """

    Sampler = FLMSampler
    Rounds = FMLM

    def __init__(self, network: TimedShape = TimedShape(), prompt_share: float = 0.0) -> None:  # noqa: B008 (frozen)
        require_within(0, 1, prompt_share=prompt_share)
        self.shape, self.prompt_share = network, prompt_share

    def new_network(self, token_ids: Tensor, special: SpecialIds) -> FLMNetwork:
        return FLMNetwork(self.shape, token_ids, special)

    def prompted(self, batch: Batch, seed: int) -> Batch:
        return with_prompts(batch, self.prompt_share, seed)

    def losses(self, network: FLMNetwork, batch: Batch, seed: int, step: int | None) -> Losses:
        batch = filled(batch if step is None else self.prompted(batch, seed), network.special.eos)
        noise = draw_noise(training_rngs(batch, seed), batch.tokens.shape[1], network)
        loss = flm_loss(network, batch, even_uniforms(batch.slot, seed)[0], noise)
        return {"token_loss": (loss, count_of(batch.in_loss, network.device))}

    def sample(self, network: FLMNetwork, given: Batch, sampler: FLMSampler, rngs: Rngs) -> Tensor:
        classes = write(network, given, sampler, lambda: draw_noise(rngs, given.tokens.shape[1], network))
        return network.finished_rows(given, classes)

    def token_logits(self, network: FLMNetwork, given: Batch, where: Tensor, sampler: FLMSampler, rngs: Rngs) -> Tensor:
        if not self.prompt_share:  # the network has learned to ignore its input at the start of the path
            return super().token_logits(network, given, where, sampler, rngs)
        rows, length = given.tokens.shape
        state = noise_state(network, draw_noise(rngs, length, network), torch.arange(rows), length)
        return capped(network.unembedding(at(predict(network, given, state, torch.zeros(rows)), where)))
