"""Handing prepared rows to a Trainer."""

from functools import cached_property
from typing import Any

from lightning.pytorch import LightningDataModule

from elf_lightning.core.batch import Batch
from elf_lightning.core.ranks import rank_slice
from elf_lightning.data.layout import Layout
from elf_lightning.data.order import TrainingStream
from elf_lightning.data.rows import Rows
from elf_lightning.errors import require, require_at_least
from elf_lightning.tokenizer import Tokenizer


class RowLoading(LightningDataModule):
    """Deals rows to the ranks. A subclass says where the rows come from.

    Args:
        batch_size: Rows in one optimizer step, over all devices.
        loss_rows: The most validation or test rows that the loss is measured on.
    """

    layout: Layout

    def __init__(self, batch_size: int = 512, loss_rows: int = 1024) -> None:
        super().__init__()
        require_at_least(1, batch_size=batch_size, loss_rows=loss_rows)
        self.batch_size, self.loss_rows = batch_size, loss_rows

    @cached_property
    def tokenizer(self) -> Tokenizer:
        raise NotImplementedError

    def rows(self, split: str) -> Rows:
        """The rows of "train", "validation" or "test"."""
        raise NotImplementedError

    def is_prepared(self, split: str) -> bool:
        raise NotImplementedError

    @property
    def steps_per_epoch(self) -> int:
        rows = len(self.rows("train"))
        require(
            rows >= self.batch_size,
            f"The training data fills {rows} rows, which is less than one batch of {self.batch_size}. "
            "Add data, or lower --data.batch_size.",
        )
        return rows // self.batch_size

    def transfer_batch_to_device(self, batch: Batch, device: Any, dataloader_idx: int) -> Batch:
        """A batch stays on the host. The objective moves what it needs."""
        return batch

    def train_dataloader(self) -> TrainingStream:
        trainer: Any = self.trainer
        part = rank_slice(self.batch_size, trainer.global_rank, trainer.world_size)
        seed = trainer.lightning_module.seed
        self.stream = TrainingStream(self.rows("train"), self.batch_size, seed, part, lambda: trainer.global_step)
        return self.stream

    def val_dataloader(self) -> "_Batches":
        return self._loss_batches("validation")

    def test_dataloader(self) -> "_Batches":
        return self._loss_batches("test")

    def _loss_batches(self, split: str) -> "_Batches":
        """One batch with this rank's rows, which may be none. The module cuts it into micro-batches."""
        assert self.trainer is not None
        if not self.layout.has_source and not self.is_prepared(split):
            return _Batches(self.layout.batch([], [], [], self.tokenizer.special))
        rows = self.rows(split)
        part = rank_slice(min(len(rows), self.loss_rows), self.trainer.global_rank, self.trainer.world_size)
        return _Batches(rows.batch(part))


class _Batches:
    """A loader of one batch. Lightning would take a plain list for a list of loaders."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Any:
        yield self.batch
