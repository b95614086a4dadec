"""The LightningDataModules: text, pairs and the quickstart's stories."""

from functools import cached_property
from typing import Any, Literal

from lightning.pytorch.utilities import rank_zero_info

from elf_lightning.data.cache import Cache
from elf_lightning.data.grammar import Stories
from elf_lightning.data.layout import PAIR_LENGTH, TEXT_LENGTH, Layout
from elf_lightning.data.loading import RowLoading
from elf_lightning.data.rows import Rows
from elf_lightning.data.sources import HubSource, Source, open_source
from elf_lightning.errors import ElfError, require, require_at_least, require_within
from elf_lightning.tokenizer import T5_SMALL, Tokenizer


class RowDataModule(RowLoading):
    """Prepares each split when it is first needed, and deals its rows to the ranks.

    Args:
        batch_size: Rows in one optimizer step, over all devices.
        hold_out: Without validation data, how many documents or pairs at the end of the training data serve as such.
            Never more than a twentieth of them.
        loss_rows: The most validation or test rows that the loss is measured on.
        tokenizer: A T5-family tokenizer, as a hub name or a folder.
        cache_dir: Where the prepared tokens are kept. Unset, it is $ELF_CACHE, else ~/.cache/elf-lightning.
        workers: Processes that tokenise. Unset, it is one for each core, up to 16.
        paper_outputs: Cut each output to `length − source_length` tokens and remove the spaces before its punctuation,
            as the paper does. Otherwise an output may use all the row that its source leaves.
        format: The version of the rules that make rows of files. Runs that release 0.1.0 started keep 1.
    """

    def __init__(
        self,
        batch_size: int = 512,
        hold_out: int = 1000,
        loss_rows: int = 1024,
        tokenizer: str = T5_SMALL,
        cache_dir: str | None = None,
        workers: int | None = None,
        paper_outputs: bool = False,
        format: Literal[1, 2] = 2,
    ) -> None:
        super().__init__(batch_size, loss_rows)
        require_at_least(1, workers=workers)
        require_at_least(0, hold_out=hold_out)
        self.hold_out, self.paper_outputs, self.format = hold_out, paper_outputs, format
        self.tokenizer_name, self.cache_dir, self.workers = tokenizer, cache_dir, workers
        self._sources: dict[str, Source | None] = {}
        self._rows: dict[str, Rows] = {}
        self._trained_shares: dict[str, float] = {}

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
        return Tokenizer.load(self.tokenizer_name)

    def origin(self, split: str) -> tuple[str, Source | None]:
        """Which split's data serves this one: the test falls back on validation, and that on held-out training data."""
        if (source := self.source(split)) is not None or split == "train":
            return split, source
        return self.origin("validation" if split == "test" else "train")

    def is_prepared(self, split: str) -> bool:
        """False where the split has no data, or would take downloading and tokenising a hub's whole training set."""
        serving, source = self.origin(split)
        if isinstance(source, HubSource) and serving == "train":
            return self._cache.folder(source, self.hold_out).exists()
        return source is not None

    @property
    def _cache(self) -> Cache:
        return Cache(self.cache_dir, self.layout, self.tokenizer, self.workers)

    def rows(self, split: str) -> Rows:
        """The rows of "train", "validation" or "test"."""
        if split not in self._rows:
            serving, source = self.origin(split)
            require(source, f"There is no {split} data. Name a file, a folder or a hub set with --data.{split}.")
            assert source is not None
            hold_out = None if serving != "train" else 0 if self.source("validation") else self.hold_out
            rows = self._rows[split] = Rows(
                self._cache.prepare(source, hold_out), self.layout, self.tokenizer.special, split != "train"
            )
            borrowed = {split: "", "train": "" if split == "train" else " (held out of the training data)"}
            rank_zero_info(f"{split}{borrowed.get(serving, f' (the {serving} data)')}: {rows.describe()}")
        return self._rows[split]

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


class TextDataModule(RowDataModule):
    """Documents, packed into rows: OpenWebText, or the user's own.

    Args:
        train: A text, JSON Lines, Parquet or CSV file, a folder of them, or a hub set as
            owner/name[:config][@revision][#split].
        validation: The same for validation. Unset, the last documents of `train` are held out.
        test: The same for `elf test`. Unset, it is the validation data.
        text_column: The column with the text. A dot reaches into a nested one.
        length: Positions in a row.
    """

    def __init__(
        self,
        train: str | None = None,
        validation: str | None = None,
        test: str | None = None,
        text_column: str = "text",
        length: int = TEXT_LENGTH,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.layout = Layout(length, 0, self.paper_outputs)
        self.names = {"train": train, "validation": validation, "test": test}
        self.text_column = text_column

    def open(self, split: str) -> Source | None:
        name = self.names[split]
        return open_source(name, split, [self.text_column]) if name else None


class PairDataModule(RowDataModule):
    """A source and its target in each row: WMT14, XSum, or the user's own.

    Args:
        train: A CSV, TSV, JSON Lines or Parquet file, a folder of them, or a hub set as
            owner/name[:config][@revision][#split]. With `train_targets`, a text file with a source on each line.
        validation: The same for validation. Unset, the last pairs of `train` are held out.
        test: The same for `elf test`. Unset, it is the validation data.
        train_targets: A text file with the target for each line of `train`.
        validation_targets: The same for `validation`.
        test_targets: The same for `test`.
        source_column: The column with the source. A dot reaches into a nested one.
        target_column: The column with the target.
        length: Positions in a row, for source and target together.
        source_length: The most positions that the source takes. Unset, it is half of `length`.
    """

    def __init__(
        self,
        train: str | None = None,
        validation: str | None = None,
        test: str | None = None,
        train_targets: str | None = None,
        validation_targets: str | None = None,
        test_targets: str | None = None,
        source_column: str = "source",
        target_column: str = "target",
        length: int = PAIR_LENGTH,
        source_length: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(source_column != target_column, f"source_column and target_column are both '{source_column}'.")
        self.layout = Layout.for_pairs(length, source_length, self.paper_outputs)
        self.names = {
            "train": (train, train_targets),
            "validation": (validation, validation_targets),
            "test": (test, test_targets),
        }
        for split, (name, targets) in self.names.items():
            require(name or not targets, f"--data.{split}_targets needs the sources too, as --data.{split}.")
        self.columns = [source_column, target_column]

    def open(self, split: str) -> Source | None:
        name, targets = self.names[split]
        return open_source(name, split, self.columns, targets) if name else None


class GrammarDataModule(RowDataModule):
    """The quickstart's stories, which need no download.

    Args:
        stories: How many different stories to write.
        length: Positions in a row. A story needs 25.
    """

    def __init__(self, stories: int = 4000, length: int = 28, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_within(2, 1_000_000, stories=stories)
        require_at_least(25, length=length)
        self.layout = Layout(length, 0, self.paper_outputs)
        self.stories = stories

    def open(self, split: str) -> Source | None:
        return Stories(self.stories) if split == "train" else None
