"""The settings of SpanCorruption, and how its network, loss and sampler fit together."""

from torch import Tensor

from elf_lightning.core.batch import Batch, to_device
from elf_lightning.core.family import Family
from elf_lightning.core.losses import Losses
from elf_lightning.core.randomness import Rngs
from elf_lightning.core.sampling import BaseSampler
from elf_lightning.families.common.rows import cross_entropy
from elf_lightning.families.span_corruption.network import EncoderDecoder, EncoderShape
from elf_lightning.families.span_corruption.objective import Spans
from elf_lightning.runtime.errors import ElfError
from elf_lightning.tokenizer import SpecialIds


class SpanCorruptionFamily(Family[EncoderDecoder, BaseSampler]):
    """An encoder and a decoder that restore hidden spans. It is a first stage, and writes no text of its own.

    Args:
        network: The shape of each.
        spans: What is hidden.
    """

    Sampler = BaseSampler
    skips_fill = True

    def __init__(self, network: EncoderShape = EncoderShape(), spans: Spans = Spans()) -> None:  # noqa: B008 (frozen)
        self.shape, self.spans = network, spans

    def new_network(self, token_ids: Tensor, special: SpecialIds) -> EncoderDecoder:
        return EncoderDecoder(self.shape, token_ids, special)

    def losses(self, network: EncoderDecoder, batch: Batch, seed: int, step: int | None) -> Losses:
        rows = self.spans.corrupt(batch, seed, network.special).without_fill(network.device)
        features = network(*(to_device(y, network.device) for y in (rows.inputs, rows.is_input, rows.answers[:, :-1])))
        # Which sentinel comes next is known, so one class, the pad's, stands for all: the end of a span.
        wanted, weights = rows.answers[:, 1:], rows.is_answer[:, 1:].float()
        loss = cross_entropy(network, features, wanted.masked_fill(wanted < 0, network.special.pad), weights)
        return {"span_loss": (loss, to_device(weights.sum(), network.device))}

    def sample(self, network: EncoderDecoder, given: Batch, sampler: BaseSampler, rngs: Rngs) -> Tensor:
        raise ElfError("This model only pretrains an encoder, and writes no text. Use the run that it is a stage of.")
