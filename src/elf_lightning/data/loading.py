"""The base of the DataModules: from a split's source to its prepared rows, and from those to a Trainer's batches."""

from collections import UserList
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

from lightning.pytorch import LightningDataModule
from lightning.pytorch.utilities import rank_zero_info

from elf_lightning.core.ranks import rank_and_count, rank_slice
from elf_lightning.data.format1 import Format1
from elf_lightning.data.formats import Format
from elf_lightning.data.layout import Layout
from elf_lightning.data.order import TrainingBatches
from elf_lightning.data.preparing.cache import CacheEntry, cache_root
from elf_lightning.data.preparing.encoding import Encoder
from elf_lightning.data.reading.hub import HubSource
from elf_lightning.data.reading.sources import Source
from elf_lightning.data.rows import Rows, is_whole
from elf_lightning.runtime.configurable import Configurable
from elf_lightning.runtime.errors import ElfError, require, require_at_least
from elf_lightning.tokenizer import T5_SMALL, Tokenizer

SPLITS = ("train", "validation", "test")


@dataclass
class Sources:
    """A batch of `trainer.predict`: the numbers of its samples, and for pairs their sources."""

    indices: range
    texts: list[str] | None

    def __len__(self) -> int:
        return len(self.indices)


class Size(NamedTuple):
    rows: int
    tokens: float | None = None


class _Batches(UserList[Any]):
    """Lightning would take a plain list for a list of loaders."""


class RowDataModule(Configurable, LightningDataModule):
    """Prepares each split when it is first needed, and deals its rows to the ranks.

    Args:
        batch_size: Rows in one optimizer step, over all devices.
        hold_out: Without validation data, how many documents or pairs at the end of the training data serve as such.
            They are at most a twentieth of its tokens.
        loss_rows: The most validation or test rows that the loss is measured on.
        tokenizer: A hub name, a folder or a `tokenizer.json`. Unset, it is the model's or its encoder's, else T5's.
        cache_dir: Where the prepared tokens are kept. Unset, it is $ELF_CACHE, else ~/.cache/elf-lightning.
        workers: Threads that tokenise. Unset, it is one for each core, up to 16.
        paper_outputs: Cut each output to `length − source_length` tokens and remove the spaces before its punctuation,
            as the paper does. Otherwise an output may use all the row that its source leaves.
        lossless: Give the tokenizer byte tokens, so that every character and line break is kept.
        format: The version of the rules that make rows of files. Runs that release 0.1.0 started keep 1, which
            has no byte tokens.
        limit: Read only the first so many documents or pairs of the training data. Any held-out ones are among them.
    """

    layout: Layout
    #: The part of a family's `overlays.yaml` that suits this data, beyond the one for text or for pairs.
    family_part: ClassVar[str] = ""

    def __init__(
        self,
        batch_size: int = 512,
        hold_out: int = 1000,
        loss_rows: int = 1024,
        tokenizer: str | None = None,
        cache_dir: str | None = None,
        workers: int | None = None,
        paper_outputs: bool = False,
        lossless: bool = True,
        format: Literal[1, 2] = 2,
        limit: int | None = None,
    ) -> None:
        super().__init__()
        require_at_least(1, batch_size=batch_size, loss_rows=loss_rows, workers=workers, limit=limit)
        require_at_least(0, hold_out=hold_out)
        self.batch_size, self.loss_rows, self.limit = batch_size, loss_rows, limit
        self.hold_out, self.paper_outputs, self.format = hold_out, paper_outputs, format
        self.tokenizer_name, self.cache_dir, self.workers = tokenizer, cache_dir, workers
        self.lossless = lossless and format > 1
        self._sources: dict[str, Source | None] = {}
        self._rows: dict[str, Rows] = {}
        self._trained_shares: dict[str, float] = {}

    def given_arguments(self) -> dict[str, Any]:
        """Without data that was handed in from memory, which no checkpoint should carry."""
        given = super().given_arguments()
        return given | {split: None for split in SPLITS if not isinstance(given.get(split, ""), str | PathLike)}

    def open(self, split: str) -> Source | None:
        """The data that the user gave for this split."""
        raise NotImplementedError

    def source(self, split: str) -> Source | None:
        """Opened once, so that a running job asks neither the hub nor the disk again."""
        if split not in self._sources:
            self._sources[split] = self.open(split)
        return self._sources[split]

    @cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer.load(self.tokenizer_name or T5_SMALL)
        return tokenizer.lossless() if self.lossless else tokenizer

    def use_tokenizer(self, tokenizer: Tokenizer) -> None:
        """Take a model's tokenizer. Rows that another one has made are prepared anew."""
        if self._rows and tokenizer.definition != self.tokenizer.definition:
            self._rows, self._trained_shares = {}, {}
        self.tokenizer = tokenizer

    def rules(self, split: str) -> Format:
        """How the data that was given for this split becomes rows."""
        return Format1() if self.format == 1 else Format()

    def origin(self, split: str) -> tuple[str, Source | None]:
        """Which split's data serves this one: the test falls back on validation, and that on held-out training data."""
        if (source := self.source(split)) is not None or split == "train":
            return split, source
        return self.origin("validation" if split == "test" else "train")

    def is_prepared(self, split: str) -> bool:
        """False where the split has no data, or would take downloading and tokenising a hub's whole training set."""
        serving, source = self.origin(split)
        if source and source.downloads and serving == "train":
            return is_whole(self._entry(serving, source).folder())
        return source is not None

    def _entry(self, split: str, source: Source) -> CacheEntry:
        hold_out = None if split != "train" else 0 if self.source("validation") else self.hold_out
        encoder = Encoder(source, self.tokenizer, self.layout, self.rules(split))
        return CacheEntry(cache_root(self.cache_dir), encoder, hold_out, self.limit if split == "train" else None)

    def unprepared_hub_sets(self) -> dict[str, Source]:
        """Of the splits that training reads, those that it would have to download."""
        sources = {split: self.source(split) for split in ("train", "validation")}
        return {
            split: source
            for split, source in sources.items()
            if source and source.downloads and not is_whole(self._entry(split, source).folder())
        }

    def use_source(self, split: str, source: Source) -> None:
        """Read this in place of what the user gave for the split. Its rows must not have been asked for yet."""
        self._sources[split] = source

    def published_size(self) -> Size | None:
        """Of the training data, where that is known without reading it."""
        return None

    def rows(self, split: str) -> Rows:
        """The rows of "train", "validation" or "test"."""
        if split not in self._rows:
            serving, source = self.origin(split)
            if source is None:
                raise ElfError(f"There is no {split} data. Name a file, a folder or a hub set with --data.{split}.")
            folder = self._entry(serving, source).prepare(self.workers)
            is_new = all(rows.folder != folder for rows in self._rows.values())
            rows = self._rows[split] = Rows(folder, self.layout, self.tokenizer.special, split != "train")
            origin = "" if serving == split else f" (the {serving} data)"
            remarks = [*source.notes, *rows.remarks()] if is_new else []
            if serving == "train" != split:
                origin = " (held out of the training data)"
                if not len(rows) and self.hold_out:
                    remarks.append(f"The training data is too small to spare any. Name some with --data.{split}.")
            rank_zero_info("\n  ".join([f"{split}{origin}: {rows.describe()}", *remarks]))
        return self._rows[split]

    def prepare_splits(self) -> Path:
        """Prepare every split that has data, and return the cache's folder."""
        splits = [split for split in SPLITS if self.source(split)] or ["train"]
        for split in [*splits, "validation"] if "train" in splits else splits:
            self.rows(split)
        return cache_root(self.cache_dir)

    def name_of(self, split: str) -> str | None:
        """What tells this split's data from any other: its hub name, or else the digest of its rows."""
        serving, source = self.origin(split)
        if isinstance(source, HubSource) and not (serving == "train" and self.limit):
            return source.protocol_name
        return None if source is None else self.rows(split).digest

    def trained_share(self, split: str) -> float:
        """The share of a split's rows that are training rows too. It is 0 where the training rows are not at hand."""
        if split not in self._trained_shares:
            try:
                training = self.rows("train") if self.is_prepared("train") else None
            except ElfError:  # a model can be evaluated far from its training data
                training = None
            known = training is not None and self.is_prepared(split)
            self._trained_shares[split] = self.rows(split).share_among(self.rows("train")) if known else 0.0
        return self._trained_shares[split]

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

    def val_dataloader(self) -> _Batches:
        return self._loss_batches("validation")

    def test_dataloader(self) -> _Batches:
        return self._loss_batches("test")

    def predict_dataloader(self) -> _Batches:
        """This rank's part of the test pairs' sources, or of one batch of texts."""
        texts = [source for source, _ in self.rows("test").texts()] if self.layout.has_source else None
        indices = rank_slice(self.batch_size if texts is None else len(texts), *rank_and_count())
        parts = [indices[start : start + self.batch_size] for start in range(0, len(indices), self.batch_size)]
        return _Batches([Sources(part, texts and texts[part.start : part.stop]) for part in parts])

    def _loss_batches(self, split: str) -> _Batches:
        """One batch with this rank's rows, which may be none. The module cuts it into micro-batches."""
        if not self.layout.has_source and not self.is_prepared(split):
            return _Batches([self.layout.batch([], [], [], self.tokenizer.special)])
        rows = self.rows(split)
        return _Batches([rows.batch(rank_slice(min(len(rows), self.loss_rows), *rank_and_count()))])
