"""Which rows a rank trains on at a step. The place in the data is the step, so a resume needs nothing else."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import count

import numpy as np

from elf_lightning.core.batch import Batch
from elf_lightning.core.randomness import Purpose, row_rng
from elf_lightning.data.rows import Rows


@lru_cache(maxsize=1)
def _epoch_order(rows: int, seed: int, epoch: int) -> np.ndarray:
    return row_rng(Purpose.ROW_ORDER, seed, epoch).permutation(rows)


def rows_at(step: int, rows: int, batch_size: int, seed: int) -> np.ndarray:
    """The global batch of a step. Each epoch has its own order, and leaves out the rows that fill no batch."""
    epoch, batch = divmod(step, rows // batch_size)
    return _epoch_order(rows, seed, epoch)[batch * batch_size : (batch + 1) * batch_size]


class TrainingStream:
    """An endless stream of one rank's part of each global batch, read one step ahead."""

    def __init__(self, rows: Rows, batch_size: int, seed: int, part: range, first_step: Callable[[], int]) -> None:
        self.rows, self.batch_size, self.seed, self.part, self.first_step = rows, batch_size, seed, part, first_step
        self._waited = 0.0

    def take_waited(self) -> float:
        """The seconds that training has waited for rows since the last call."""
        waited, self._waited = self._waited, 0.0
        return waited

    def batch(self, step: int) -> Batch:
        places = np.array(self.part)
        index = rows_at(step, len(self.rows), self.batch_size, self.seed)[places]
        return self.rows.batch(index, step * self.batch_size + places)

    def __iter__(self) -> Iterator[Batch]:
        first = self.first_step()
        with ThreadPoolExecutor(1) as reader:
            ready = reader.submit(self.batch, first)
            for step in count(first + 1):
                asked_at = time.perf_counter()
                batch, ready = ready.result(), reader.submit(self.batch, step)
                self._waited += time.perf_counter() - asked_at
                yield batch
