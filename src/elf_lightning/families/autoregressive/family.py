"""The settings of AR, and how its network, loss and sampler fit together."""

from torch import Tensor

from elf_lightning.core.batch import Batch, to_device
from elf_lightning.core.family import Family
from elf_lightning.core.losses import Losses
from elf_lightning.core.randomness import Rngs
from elf_lightning.families.autoregressive.network import CausalTransformer
from elf_lightning.families.autoregressive.sampler import ARSampler, search, write
from elf_lightning.families.common.categorical import uniform_rows
from elf_lightning.families.common.rows import count_of, predicted
from elf_lightning.families.common.transformer import Shape
from elf_lightning.tokenizer import SpecialIds


class ARFamily(Family[CausalTransformer, ARSampler]):
    """A causal transformer. It reads a source as the start of the row.

    Args:
        network: The network's shape.
    """

    Sampler = ARSampler
    fills_gaps = False
    skips_fill = True
    likelihood = "exact"

    def __init__(self, network: Shape = Shape()) -> None:  # noqa: B008 (frozen)
        self.shape = network

    def new_network(self, token_ids: Tensor, special: SpecialIds) -> CausalTransformer:
        return CausalTransformer(self.shape, token_ids, special)

    def losses(self, network: CausalTransformer, batch: Batch, seed: int, step: int | None) -> Losses:
        return {"token_loss": self.negative_log_likelihood(network, batch, seed)}

    def negative_log_likelihood(self, network: CausalTransformer, batch: Batch, seed: int) -> tuple[Tensor, Tensor]:
        where = predicted(batch)
        features = network.features_at(network.classes_of(batch), batch.is_source, where)
        tokens = to_device(batch.tokens[where], network.device)
        return network.unembedding.loss(features, tokens, features.new_ones(len(tokens))), count_of(
            where, network.device
        )

    def sample(self, network: CausalTransformer, given: Batch, sampler: ARSampler, rngs: Rngs) -> Tensor:
        classes = network.starting_rows(given, network.class_of(network.special.eos))
        begun = network, classes, given.is_source.sum(1), sampler
        classes = search(*begun) if sampler.beams > 1 else write(*begun, uniform_rows(rngs, classes.shape[1]))
        return network.finished_rows(given, classes)

    def token_logits(
        self, network: CausalTransformer, given: Batch, where: Tensor, sampler: ARSampler, rngs: Rngs
    ) -> Tensor:
        return network.unembedding(network.features_at(network.classes_of(given), given.is_source, where))
