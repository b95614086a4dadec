"""The seam between a model family and everything that trains, stores, evaluates and runs it."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

import torch
from torch import Tensor

from elf_lightning.core.batch import Batch, to_device
from elf_lightning.core.losses import Losses
from elf_lightning.core.network import TokenNetwork
from elf_lightning.core.randomness import Rngs
from elf_lightning.core.rounds import Rounds
from elf_lightning.core.sampling import BaseSampler, Extras
from elf_lightning.runtime.configurable import Configurable
from elf_lightning.runtime.errors import ElfError, require
from elf_lightning.tokenizer import SpecialIds, Tokenizer

if TYPE_CHECKING:
    from elf_lightning.data.rows import Rows

NetworkT = TypeVar("NetworkT", bound=TokenNetwork)
SamplerT = TypeVar("SamplerT", bound=BaseSampler)
#: In `token_logits`, a token that is lowered by this much is taken only if no other fits.
RULED_OUT = 60.0


class CacheFilling(NamedTuple):
    """How far a family's cache has come. A plan infers the rest from it.

    Attributes:
        seconds: Spent on it so far.
        share: Of the whole cache.
        gigabytes: Of the whole cache, on the host.
        follows_rows: Whether a run that meets only some of the rows fills only their part.
        of_one_round: Whether each round of distillation fills its own, and each device only its part of that.
    """

    seconds: float = 0.0
    share: float = 0.0
    gigabytes: float = 0.0
    follows_rows: bool = True
    of_one_round: bool = False


class Family(Configurable, ABC, Generic[NetworkT, SamplerT]):
    """A way to model text. It knows no Lightning and holds no trained weights.

    The arguments of a subclass are its settings under `model:`. An `overlays.yaml` beside its file holds its own part
    of the shared experiments, such as `tiny`.
    """

    #: The `sampler:` section.
    Sampler: ClassVar[type[BaseSampler]]
    #: The `distill:` section, where the family can be distilled.
    Rounds: ClassVar[type[Rounds] | None] = None
    #: The settings that say what the weights mean. Neither a resume nor fine-tuning may change them.
    defining: ClassVar[tuple[str, ...]] = ("network",)
    #: Those of them whose part has no effect while it is new. A text model may gain these when it is tuned on pairs.
    optional_parts: ClassVar[tuple[str, ...]] = ("network.neighbours", "network.restart_positions")
    #: The settings that only training reads. `Pipeline` leaves them out, and so needs none of their classes.
    training_only: ClassVar[tuple[str, ...]] = ()
    #: Whether given positions may lie anywhere in a row. Otherwise they are a prefix.
    fills_gaps: ClassVar[bool] = True
    #: Whether `losses` spends nothing on the fill after a batch's longest row. Alike lengths then share a micro-batch.
    skips_fill: ClassVar[bool] = False
    #: What `negative_log_likelihood` returns, where the family has it.
    likelihood: ClassVar[Literal["exact", "bound"] | None] = None

    @property
    def name(self) -> str:
        return type(self).__name__.removesuffix("Family")

    @property
    def tokenizer_name(self) -> str | None:
        """The tokenizer that the family needs, such as its encoder's. None where any will do."""
        return None

    def fetch(self) -> None:
        """Download all that training needs, so that it can then run offline."""

    @abstractmethod
    def new_network(self, token_ids: Tensor, special: SpecialIds) -> NetworkT:
        """A network with new weights that writes these sorted token ids.

        It must also work on the meta device, where `token_ids` has a length and no values.
        """

    def check(self, tokenizer: Tokenizer, length: int) -> None:
        """Refuse a tokenizer or a length of rows that cannot work, before any data is read."""

    def check_sampler(self, sampler: SamplerT) -> None:
        """Refuse a sampler that needs a part which this model lacks, before any training."""

    def prepare(self, network: NetworkT, rows: "Rows | None", tokenizer: Tokenizer) -> None:
        """Measure or cache what training needs. `rows` is None where nothing is trained."""

    def stand_at(self, step: int, planned_steps: float) -> None:
        """Learn the steps that are done, and the length that the run had until now. `start_training` follows."""

    def start_training(self, total_steps: float) -> None:
        """Learn the length of the run, for a loss that changes in its course."""

    @abstractmethod
    def losses(self, network: NetworkT, batch: Batch, seed: int, step: int | None) -> Losses:
        """The losses of a batch, which is on the host. `step` counts the finished steps, and is None on held-out rows.

        Draw a row's randomness from `row_rng(purpose, seed, slot)` alone, and return the same names for every batch.
        Every weight must join the graph, or ranks would disagree on which get gradients.
        """

    def loss_weights(self, batch: Batch, seed: int) -> dict[str, Tensor]:
        """The weights that `losses` will return for training rows, where they are known without the network.

        Otherwise a loss with a `Term` costs one more forward pass for each micro-batch but the first.
        """
        return {}

    @abstractmethod
    def sample(self, network: NetworkT, given: Batch, sampler: SamplerT, rngs: Rngs) -> Tensor:
        """(B, L) token ids. `given.tokens` is fixed where `given.is_source`. Row i draws from `rngs[i]` alone."""

    def sample_with(self, network: NetworkT, given: Batch, sampler: SamplerT, rngs: Rngs, extras: Extras) -> Tensor:
        """As `sample`. A family that can start from given noise, or rewrite a text, overrides this."""
        require(extras.noise is None, f"{self.name} models cannot start from given noise.")
        require(extras.strength is None, f"{self.name} models cannot rewrite a text.")
        return self.sample(network, given, sampler, rngs)

    def token_logits(self, network: NetworkT, given: Batch, where: Tensor, sampler: SamplerT, rngs: Rngs) -> Tensor:
        """(B, V) what the given tokens suggest for each row's one position `where`. A prompt's last token grows by it.

        By default it is the token that a whole sample has there. Most families can tell more, in one pass.
        """
        tokens = self.sample(network, given, sampler, rngs)[to_device(where, network.device)]
        return torch.where(network.token_ids == tokens[:, None], 0.0, -RULED_OUT)

    @property
    def reads_any_token(self) -> bool:
        """Otherwise the network reads a token that is not among its `token_ids` as the unknown token."""
        return False

    def negative_log_likelihood(self, network: NetworkT, batch: Batch, seed: int) -> tuple[Tensor, Tensor]:
        """In nats, summed over the batch, and the number of tokens that it is for."""
        raise ElfError(f"{self.name} models have no likelihood, and so no perplexity.")

    def token_ids(self, rows: "Rows") -> Tensor:
        """The tokens that a network needs for these rows, under `vocabulary: corpus`."""
        return torch.from_numpy(rows.token_ids(with_sources=True))

    def measured(self) -> list[float]:
        """What `prepare` has measured on the training data, or the run has settled. A checkpoint stores it."""
        return []

    def restore(self, measured: list[float], tensors: dict[str, Tensor]) -> None:
        """Take over what a stored model says of itself, before its network is built from `tensors`."""

    @property
    def pretraining(self) -> dict[str, Any] | None:
        """The `model:` settings of another family that must be trained first, on the same data."""
        return None

    def build_on(self, tensors: dict[str, Tensor]) -> None:
        """Take over the weights that `pretraining` has given."""

    def frozen_tensors(self) -> dict[str, Tensor]:
        """What checkpoints and exports must carry of those. Each name starts with `FROZEN`, and `restore` gets them."""
        return {}

    def flops_to_prepare(self) -> float:
        """The operations that a run spends once, such as on filling a cache."""
        return 0.0

    def cache_filling(self) -> CacheFilling:
        return CacheFilling()

    def skip_measuring(self) -> None:
        """Have `prepare` take any values for what it would measure. A dry run needs only the cost of a step."""

    def progress_note(self) -> str:
        """A few words for the progress bar, such as why the first steps are slow."""
        return ""
