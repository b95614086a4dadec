"""The settings of ReLF, and how its network, loss and sampler fit together."""

import torch
from torch import Tensor

from elf_lightning.core.batch import Batch
from elf_lightning.core.family import CacheFilling, Family
from elf_lightning.core.losses import Losses
from elf_lightning.core.prompts import with_prompts
from elf_lightning.core.randomness import Rngs
from elf_lightning.core.sampling import Extras
from elf_lightning.data.rows import Rows
from elf_lightning.families.common.rows import at, filled
from elf_lightning.families.common.token_flow import TokenFlow
from elf_lightning.families.relf.network import ReLFNetwork, ReLFShape
from elf_lightning.families.relf.objective import Draws, relf_losses
from elf_lightning.families.relf.pairs import TeacherPairs
from elf_lightning.families.relf.reflow import Reflow
from elf_lightning.families.relf.sampler import ReLFSampler, noise_of, write
from elf_lightning.runtime.errors import require_at_least, require_within
from elf_lightning.tokenizer import SpecialIds, Tokenizer


class ReLFFamily(TokenFlow[ReLFNetwork, ReLFSampler], Family[ReLFNetwork, ReLFSampler]):
    """A bidirectional transformer that predicts tokens from their noisy rows of a fixed table.

    Args:
        network: The network's shape.
        prompt_share: Share of the text rows in which a random prefix or random spans are given, as a prompt is.
        table_tokens: About how many tokens of the training data the table and the schedule are measured on.
        table_jitter: The length of the noise that moves apart the rows of tokens with the same neighbours.
    """

    Sampler = ReLFSampler
    Rounds = Reflow

    def __init__(
        self,
        network: ReLFShape = ReLFShape(),  # noqa: B008 (frozen)
        prompt_share: float = 0.0,
        table_tokens: int = 100_000_000,
        table_jitter: float = 0.01,
    ) -> None:
        require_within(0, 1, prompt_share=prompt_share)
        require_at_least(1, table_tokens=table_tokens)
        require_within(1e-4, 10, table_jitter=table_jitter)
        self.shape, self.prompt_share = network, prompt_share
        self.table_tokens, self.table_jitter = table_tokens, table_jitter
        #: In a round of reflow, what the student trains on.
        self.pairs: TeacherPairs | None = None

    def new_network(self, token_ids: Tensor, special: SpecialIds) -> ReLFNetwork:
        return ReLFNetwork(self.shape, token_ids, special)

    def prepare(self, network: ReLFNetwork, rows: Rows | None, tokenizer: Tokenizer) -> None:
        if rows is None:
            return
        from elf_lightning.families.relf.measuring import measure  # SciPy would slow every command's start

        measure(network, rows, self.table_tokens, self.table_jitter)
        if rows.layout.has_source or self.prompt_share:
            network.source_scale.fill_(1)

    def prompted(self, batch: Batch, seed: int) -> Batch:
        return with_prompts(batch, self.prompt_share, seed)

    def losses(self, network: ReLFNetwork, batch: Batch, seed: int, step: int | None) -> Losses:
        batch = filled(batch if step is None else self.prompted(batch, seed), network.special.eos)
        return relf_losses(network, batch, Draws.of(batch, seed, network, step is not None and self.shape.dropout > 0))

    def write(self, network: ReLFNetwork, given: Batch, sampler: ReLFSampler, rngs: Rngs, extras: Extras) -> Tensor:
        classes = write(network, given, sampler, noise_of(rngs, given, network), extras)
        return network.finished_rows(given, classes)

    def token_logits(
        self, network: ReLFNetwork, given: Batch, where: Tensor, sampler: ReLFSampler, rngs: Rngs
    ) -> Tensor:
        """The prediction of the first pass."""
        if not self.prompt_share:  # the network has learned to ignore its input at the start of the path
            return super().token_logits(network, given, where, sampler, rngs)
        z = noise_of(rngs, given, network)()
        t = z.new_zeros(len(z))
        features = network(z, torch.zeros_like(z), t, t + sampler.guidance, given)
        return torch.cat(list(network.logits(at(features, where)[:, None], at(z, where)[:, None], t)))

    def flops_to_prepare(self) -> float:
        return self.pairs.flops() if self.pairs else 0.0

    def cache_filling(self) -> CacheFilling:
        return self.pairs.filling() if self.pairs else CacheFilling()
