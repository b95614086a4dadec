"""The settings of ELF-CE, and how its network, loss and sampler fit together."""

from functools import partial
from typing import Annotated

import torch
from torch import Tensor

from elf_lightning.core.batch import Batch, rows_where, to_device
from elf_lightning.core.family import Family
from elf_lightning.core.losses import Losses
from elf_lightning.core.randomness import Rngs
from elf_lightning.core.sampling import Extras
from elf_lightning.data.rows import Rows
from elf_lightning.families.common.embedding import UsesEmbedder
from elf_lightning.families.common.embedding_cache import Prompts, without_fill
from elf_lightning.families.common.token_flow import TokenFlow
from elf_lightning.families.elf_ce.network import ELFCENetwork, ELFCEShape
from elf_lightning.families.elf_ce.objective import TokenObjective, packed_noise
from elf_lightning.families.elf_ce.room import WHOLE_ROW, Room
from elf_lightning.families.elf_ce.sampler import ELFCESampler, Writer
from elf_lightning.families.elf_ce.table import measure_table
from elf_lightning.networks import Embedder, T5Encoder
from elf_lightning.runtime.errors import require, require_at_least
from elf_lightning.tokenizer import SpecialIds, Tokenizer

_SOURCES_AT_A_TIME = 6


class ELFCEFamily(UsesEmbedder, TokenFlow[ELFCENetwork, ELFCESampler], Family[ELFCENetwork, ELFCESampler]):
    """A flow in ELF's embeddings whose network predicts tokens. It is our variant, and not the paper's.

    Args:
        network: The network's shape.
        embedder: What turns tokens into embeddings.
        objective: The loss.
        prompt_share: Share of the text rows in which a random prefix or random spans are given, as a prompt is.
        embedding_cache_gb: Host memory per process for embeddings that are computed once and kept. For small corpora.
        table_tokens: About how many tokens of the training data are embedded first, to measure each token's mean.
    """

    Sampler = ELFCESampler
    defining = ("network", "embedder")
    optional_parts = (*Family.optional_parts, "network.source_depth")
    training_only = ("objective",)
    width_tensor = "table"

    def __init__(
        self,
        network: ELFCEShape = ELFCEShape(),  # noqa: B008 (frozen)
        embedder: Annotated[Embedder | None, T5Encoder] = None,
        objective: TokenObjective = TokenObjective(),  # noqa: B008 (frozen)
        prompt_share: float = 0.0,
        embedding_cache_gb: float = 0.0,
        table_tokens: int = 500_000,
    ) -> None:
        super().__init__(embedder, prompt_share, embedding_cache_gb)
        require(not self.embedder.tied, "ELF-CE measures its table once, so it needs an embedder that is not trained.")
        require_at_least(0, table_tokens=table_tokens)
        self.shape, self.objective, self.table_tokens = network, objective, table_tokens
        self.room = WHOLE_ROW

    @property
    def name(self) -> str:
        return "ELF-CE"

    def new_network(self, token_ids: Tensor, special: SpecialIds) -> ELFCENetwork:
        return ELFCENetwork(self.shape, self.embedding_width, token_ids, special)

    def token_ids(self, rows: Rows) -> Tensor:
        return torch.from_numpy(rows.token_ids(with_sources=False))

    def prepare(self, network: ELFCENetwork, rows: Rows | None, tokenizer: Tokenizer) -> None:
        self.prepare_embedder(network, rows, skips_fill=True)
        if rows is not None:
            self.room = Room.measure(rows)
            measure_table(network, rows, self.table_tokens, partial(self._embed_for_training, network))

    def skip_measuring(self) -> None:
        super().skip_measuring()
        self.table_tokens = 0

    def measured(self) -> list[float]:
        return [*self.room, *super().measured()]

    def restore(self, measured: list[float], tensors: dict[str, Tensor]) -> None:
        require(len(measured) >= 2, "The weights do not state the room for a target.")
        self.room = Room(*measured[:2])
        super().restore(measured[2:], tensors)

    def _embed_for_training(self, network: ELFCENetwork, batch: Batch) -> tuple[Batch, Tensor]:
        """The rows with their prompts, and their embeddings up to the longest one's end."""
        prompts = Prompts(self.prompt_share, 0)  # the same for every seed, so the table's embeddings serve training too
        is_stored = (batch.index >= 0).all()
        batch = prompts(batch) if is_stored else batch
        if self.cache is None:
            return batch, self.embedder(network, without_fill(batch))
        return batch, self.cache(network, without_fill(batch), torch.zeros(len(batch), dtype=torch.bool), prompts)

    def _embed_given(self, network: ELFCENetwork, given: Batch) -> Tensor:
        """A CPU embeds sources of like length together, since it pays for every position up to the longest."""
        order = given.is_source.sum(1).argsort(stable=True)
        parts = order.split(_SOURCES_AT_A_TIME if network.device.type == "cpu" else len(order))
        x = torch.cat([self.embedder.given(network, given[part]) for part in parts])
        return x[to_device(order.argsort(), x.device)]

    def losses(self, network: ELFCENetwork, batch: Batch, seed: int, step: int | None) -> Losses:
        if step is None:
            x = self.embedder(network, without_fill(batch))
        else:
            batch, x = self._embed_for_training(network, batch)
        return {"token_loss": self.objective.loss(network, batch, x, self.room, seed)}

    def write(self, network: ELFCENetwork, given: Batch, sampler: ELFCESampler, rngs: Rngs, extras: Extras) -> Tensor:
        draft = None if extras.strength is None else self.embedder(network, given)
        return Writer(network, given, sampler, rngs, extras, self._embed_given(network, given), draft).write(self.room)

    def token_logits(
        self,
        network: ELFCENetwork,
        given: Batch,
        where: Tensor,
        sampler: ELFCESampler,
        rngs: Rngs,
    ) -> Tensor:
        """The prediction of the first pass."""
        is_source, is_target = given.is_source, ~given.is_source
        context = network.context(network.encode(self._embed_given(network, given), is_source), is_source, is_target)
        noise = packed_noise(rngs, is_target, network)
        c = torch.zeros_like(noise)
        features = network(c.new_zeros(len(given)), sampler.state(c, noise, 0.0), c, context)
        return network.unembedding(features[to_device(rows_where(where[is_target]), network.device)])
