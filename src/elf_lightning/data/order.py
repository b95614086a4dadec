"""Which rows a rank trains on at a step. The place in the data is the step, so a resume needs nothing else."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache

import numpy as np

from elf_lightning.core.batch import Batch
from elf_lightning.core.randomness import Purpose, row_rng
from elf_lightning.data.rows import Rows


@lru_cache(maxsize=1)
def epoch_order(rows: int, seed: int, epoch: int) -> np.ndarray:
    return row_rng(Purpose.ROW_ORDER, seed, epoch).permutation(rows)


def rows_at(step: int, rows: int, batch_size: int, seed: int) -> np.ndarray:
    """The global batch of a step. Each epoch has its own order, and leaves out the rows that fill no batch."""
    epoch, batch = divmod(step, rows // batch_size)
    return epoch_order(rows, seed, epoch)[batch * batch_size : (batch + 1) * batch_size]


class TrainingBatches:
    """One rank's part of each global batch, read one step ahead. Its length is that of an epoch.

    Each batch is the one of the step that is due, wherever an epoch began or a run was stopped.
    """

    def __init__(self, rows: Rows, batch_size: int, seed: int, part: range, due_step: Callable[[], int]) -> None:
        self.rows, self.batch_size, self.seed, self.part, self.due_step = rows, batch_size, seed, part, due_step
        self.waited = 0.0  # the seconds that training has waited for rows

    def __len__(self) -> int:
        return len(self.rows) // self.batch_size

    def batch(self, step: int) -> Batch:
        places = np.array(self.part)
        index = rows_at(step, len(self.rows), self.batch_size, self.seed)[places]
        return self.rows.batch(index, step * self.batch_size + places)

    def __iter__(self) -> Iterator[Batch]:
        ahead: dict[int, Future[Batch]] = {}
        with ThreadPoolExecutor(1) as reader:
            while True:
                step, asked_at = self.due_step(), time.perf_counter()
                batch = ahead[step].result() if step in ahead else self.batch(step)
                ahead = {step + 1: reader.submit(self.batch, step + 1)}
                self.waited += time.perf_counter() - asked_at
                yield batch

    def state_dict(self) -> dict[str, int]:
        """There is none. With this method and the next, Lightning knows that a resume loses no place."""
        return {}

    def load_state_dict(self, state: dict[str, int]) -> None:
        """Nothing to restore."""
