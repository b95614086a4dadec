"""Handing prepared rows to a Trainer."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import Any

from lightning.pytorch import LightningDataModule

from elf_lightning.core.ranks import rank_and_count, rank_slice
from elf_lightning.data.layout import Layout
from elf_lightning.data.order import TrainingBatches
from elf_lightning.data.rows import Rows
from elf_lightning.runtime.configurable import Configurable
from elf_lightning.runtime.errors import require, require_at_least
from elf_lightning.tokenizer import Tokenizer

SPLITS = ("train", "validation", "test")


@dataclass
class Sources:
    """A batch of `trainer.predict`: the numbers of its samples, and for pairs their sources."""

    indices: range
    texts: list[str] | None

    def __len__(self) -> int:
        return len(self.indices)


class RowLoading(Configurable, LightningDataModule):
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

    def given_arguments(self) -> dict[str, Any]:
        """Without data that was handed in from memory, which no checkpoint should carry."""
        given = super().given_arguments()
        return given | {split: None for split in SPLITS if not isinstance(given.get(split, ""), str | PathLike)}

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

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        """A batch stays on the host. The family moves what it needs."""
        return batch

    def train_dataloader(self) -> TrainingBatches:
        trainer: Any = self.trainer
        part, seed = rank_slice(self.batch_size, *rank_and_count()), trainer.lightning_module.seed
        return TrainingBatches(self.rows("train"), self.batch_size, seed, part, lambda: trainer.global_step)

    def val_dataloader(self) -> "_Batches":
        return self._loss_batches("validation")

    def test_dataloader(self) -> "_Batches":
        return self._loss_batches("test")

    def predict_dataloader(self) -> "_Batches":
        """This rank's part of the test pairs' sources, or of one batch of texts."""
        texts = [source for source, _ in self.rows("test").texts()] if self.layout.has_source else None
        own = rank_slice(self.batch_size if texts is None else len(texts), *rank_and_count())
        parts = [own[start : start + self.batch_size] for start in range(0, len(own), self.batch_size)]
        return _Batches([Sources(part, texts and texts[part.start : part.stop]) for part in parts])

    def _loss_batches(self, split: str) -> "_Batches":
        """One batch with this rank's rows, which may be none. The module cuts it into micro-batches."""
        if not self.layout.has_source and not self.is_prepared(split):
            return _Batches([self.layout.batch([], [], [], self.tokenizer.special)])
        rows = self.rows(split)
        return _Batches([rows.batch(rank_slice(min(len(rows), self.loss_rows), *rank_and_count()))])


class _Batches:
    """Lightning would take a plain list for a list of loaders."""

    def __init__(self, batches: list[Any]) -> None:
        self.batches = batches

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.batches)
