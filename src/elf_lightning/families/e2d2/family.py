"""The settings of E2D2, and how its network, loss and sampler fit together."""

import torch
from torch import Tensor

from elf_lightning.core.batch import Batch, to_device
from elf_lightning.core.family import Family
from elf_lightning.core.losses import Losses
from elf_lightning.core.prompts import with_prompts
from elf_lightning.core.randomness import Rngs
from elf_lightning.families.common.categorical import uniform_rows
from elf_lightning.families.common.rows import at, count_of, filled, predicted, training_rngs
from elf_lightning.families.e2d2.network import E2D2Shape, EncoderDecoder, attention_masks
from elf_lightning.families.e2d2.objective import BlockDraws, block_loss, block_numbers, counted_masks
from elf_lightning.families.e2d2.sampler import E2D2Sampler, write
from elf_lightning.runtime.errors import require_at_least, require_within
from elf_lightning.tokenizer import SpecialIds


class E2D2Family(Family[EncoderDecoder, E2D2Sampler]):
    """Writes blocks from left to right, and fills each by masked diffusion.

    Args:
        network: The network's shape.
        block_size: Tokens in a block.
        released_masks: Train with blocks that count from the row's start, as the authors' code does. The target's first
            tokens then leak through the source. Held-out rows and sampling never use those masks.
        prompt_share: Share of the text rows in which a random prefix is given, as a prompt is.
    """

    Sampler = E2D2Sampler
    defining = ("network", "block_size")
    fills_gaps = False
    likelihood = "bound"

    def __init__(
        self,
        network: E2D2Shape = E2D2Shape(),  # noqa: B008 (frozen)
        block_size: int = 4,
        released_masks: bool = False,
        prompt_share: float = 0.0,
    ) -> None:
        require_within(0, 1, prompt_share=prompt_share)
        require_at_least(1, block_size=block_size)
        self.shape, self.block_size, self.released_masks = network, block_size, released_masks
        self.prompt_share = prompt_share

    def new_network(self, token_ids: Tensor, special: SpecialIds) -> EncoderDecoder:
        return EncoderDecoder(self.shape, token_ids, special)

    def losses(self, network: EncoderDecoder, batch: Batch, seed: int, step: int | None) -> Losses:
        """Training takes each row's mean, with no weight for the time. Held-out rows are scored by the bound."""
        trains = step is not None
        batch = filled(with_prompts(batch, self.prompt_share * trains, seed, prefix_only=True), network.special.eos)
        block = block_numbers(batch.is_source, self.block_size, from_target=not (trains and self.released_masks))
        draws = BlockDraws.draw(block, self.block_size, training_rngs(batch, seed))
        masks = attention_masks(to_device(block, network.device), to_device(batch.is_source, network.device))
        counts = batch.in_loss.sum(1, keepdim=True)
        scale, weight = (1 / counts.clamp(min=1), torch.tensor(len(batch))) if trains else (1 / draws.t, counts.sum())
        loss = block_loss(network, batch, draws.masked(block, batch.is_source, force=trains), masks, scale)
        return {"token_loss": (loss, to_device(weight.float(), network.device))}

    def negative_log_likelihood(self, network: EncoderDecoder, batch: Batch, seed: int) -> tuple[Tensor, Tensor]:
        batch = filled(batch, network.special.eos)
        block = block_numbers(batch.is_source, self.block_size, from_target=True)
        masked, scale = counted_masks(block, training_rngs(batch, seed))
        masks = attention_masks(to_device(block, network.device), to_device(batch.is_source, network.device))
        loss = block_loss(network, batch, masked & batch.in_loss, masks, scale)
        return loss, count_of(predicted(batch), network.device)

    def sample(self, network: EncoderDecoder, given: Batch, sampler: E2D2Sampler, rngs: Rngs) -> Tensor:
        classes = network.starting_rows(given, network.class_of(network.special.eos))
        uniform = uniform_rows(rngs, given.tokens.shape[1], 2)
        classes = write(network, classes, given.is_source.sum(1), self.block_size, sampler, uniform)
        return network.finished_rows(given, classes)

    def token_logits(
        self, network: EncoderDecoder, given: Batch, where: Tensor, sampler: E2D2Sampler, rngs: Rngs
    ) -> Tensor:
        block = to_device(block_numbers(given.is_source, self.block_size, from_target=True), network.device)
        x, is_source = network.classes_of(given), to_device(given.is_source, network.device)
        features = network(x, x.masked_fill(~is_source, network.classes), *attention_masks(block, is_source), is_source)
        return network.unembedding(at(features, where))
