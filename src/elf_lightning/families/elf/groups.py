"""The rows of a step of MMD post-training: groups of generated rows, and decode rows between them.

A group must pass through the network whole. So the rank and micro-batch that holds its first slot reads all its rows,
and the others pass over theirs. That makes a step the same however the batch is split.
"""

import numpy as np
import torch

from elf_lightning.core.batch import Batch
from elf_lightning.core.rounds import RoundData
from elf_lightning.data.order import rows_at
from elf_lightning.families.common.embedding_cache import Prompts
from elf_lightning.flow.refinement import Roles
from elf_lightning.runtime.errors import require

_GENERATED_SHARE = 0.8
_LARGEST_GROUP_OF_PAIRS = 32


class Groups:
    """Unless `size` is given, a group has 2 texts, or for pairs a quarter of the generated rows."""

    def __init__(self, data: RoundData, prompts: Prompts, size: int | None) -> None:
        self.data, self.prompts, self.share_example = data, prompts, data.rows.layout.has_source
        batch_size, wanted = data.batch_size, _GENERATED_SHARE * data.batch_size
        self.size = size or max(2, min(_LARGEST_GROUP_OF_PAIRS, int(wanted / 4)) * self.share_example)
        require(
            self.size < batch_size,
            f"A batch of {batch_size} rows cannot hold a group of {self.size} and a decode row. Raise data.batch_size.",
        )
        count = max(1, min(round(wanted / self.size), (batch_size - 1) // self.size))
        self.firsts = np.arange(count) * batch_size // count  # evenly spread, so that the ranks have equal work
        self.generated = (self.firsts[:, None] + np.arange(self.size)).ravel()
        self.decode = np.setdiff1d(np.arange(batch_size), self.generated)

    def __call__(self, slots: torch.Tensor) -> tuple[Batch, Roles]:
        """The rows that these slots answer for. Over a whole step, each kind's weights add up to its rows."""
        batch_size, held = self.data.batch_size, slots.numpy()
        firsts, decode = (held[np.isin(held % batch_size, places)] for places in (self.firsts, self.decode))
        generated = (firsts[:, None] + np.arange(self.size)).ravel()
        is_idle = not (len(generated) or len(decode))  # a row without weight then keeps the network in the graph
        batch = self._rows(generated, held[:1] if is_idle else decode)
        is_decode = torch.arange(len(batch)) >= len(generated)

        start = held[0] - held[0] % batch_size
        whole = self._rows(start + self.generated, start + self.decode)
        n, m = len(self.generated), len(self.decode)
        of_generated, of_decode = n / (~whole.is_source[:n]).sum(), m / whole.in_loss[n:].sum()
        weights = torch.where(is_decode[:, None], batch.in_loss * of_decode, ~batch.is_source * of_generated)
        return batch, Roles(is_decode, weights * (not is_idle), self.size, self.share_example)

    def _rows(self, generated: np.ndarray, decode: np.ndarray) -> Batch:
        rows, batch_size, seed = self.data.rows, self.data.batch_size, self.data.seed
        examples = generated[:: self.size].repeat(self.size) if self.share_example else generated
        places = (divmod(int(slot), batch_size) for slot in (*examples, *decode))
        index = [rows_at(step, len(rows), batch_size, seed)[place] for step, place in places]
        return self.prompts(rows.batch(np.array(index), np.concatenate([generated, decode])))
