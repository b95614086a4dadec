"""The settings of MDLM, and how its network, loss and sampler fit together."""

from torch import Tensor

from elf_lightning.core.batch import Batch
from elf_lightning.core.family import Family
from elf_lightning.core.losses import Losses
from elf_lightning.core.randomness import Rngs
from elf_lightning.families.common.categorical import uniform_rows
from elf_lightning.families.common.rows import (
    at,
    count_of,
    even_uniforms,
    filled,
    predicted,
    training_rngs,
    training_time,
)
from elf_lightning.families.common.transformer import MaskedTransformer, Shape
from elf_lightning.families.mdlm.objective import Weighting, masked_classes, masked_loss, masks_at
from elf_lightning.families.mdlm.sampler import MDLMSampler, write
from elf_lightning.families.mdlm.sdtt import SDTT
from elf_lightning.tokenizer import SpecialIds


class MDLMFamily(Family[MaskedTransformer, MDLMSampler]):
    """A bidirectional transformer that predicts masked tokens.

    Args:
        network: The network's shape.
        weighting: `bound` trains on the bound of the likelihood, which divides a row's loss by its time. `even` leaves
            that out, as the paper's MDLM for pairs does. Held-out rows are always scored by the bound.
    """

    Sampler = MDLMSampler
    Rounds = SDTT
    likelihood = "bound"

    def __init__(self, network: Shape = Shape(), weighting: Weighting = "bound") -> None:  # noqa: B008 (frozen)
        self.shape, self.weighting = network, weighting

    def new_network(self, token_ids: Tensor, special: SpecialIds) -> MaskedTransformer:
        return MaskedTransformer(self.shape, token_ids, special)

    def losses(self, network: MaskedTransformer, batch: Batch, seed: int, step: int | None) -> Losses:
        batch = filled(batch, network.special.eos)
        t = training_time(even_uniforms(batch.slot, seed)[0])
        masked = masks_at(t, batch, uniform_rows(training_rngs(batch, seed), batch.tokens.shape[1]))
        return {"token_loss": masked_loss(network, batch, t, masked, "bound" if step is None else self.weighting)}

    def negative_log_likelihood(self, network: MaskedTransformer, batch: Batch, seed: int) -> tuple[Tensor, Tensor]:
        return self.losses(network, batch, seed, None)["token_loss"][0], count_of(predicted(batch), network.device)

    def sample(self, network: MaskedTransformer, given: Batch, sampler: MDLMSampler, rngs: Rngs) -> Tensor:
        uniform = uniform_rows(rngs, given.tokens.shape[1], 2)
        classes = write(network, network.classes_of(given), ~given.is_source, sampler, uniform)
        return network.finished_rows(given, classes)

    def token_logits(
        self, network: MaskedTransformer, given: Batch, where: Tensor, sampler: MDLMSampler, rngs: Rngs
    ) -> Tensor:
        features = network(masked_classes(network, given, ~given.is_source), is_source=given.is_source)
        return network.unembedding(at(features, where))
