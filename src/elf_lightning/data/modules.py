"""The LightningDataModules: text, pairs and the quickstart's stories."""

from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch.utilities import rank_zero_info

from elf_lightning.data.format1 import Format1
from elf_lightning.data.formats import TEXT_COLUMN, Format
from elf_lightning.data.layout import PAIR_LENGTH, TEXT_LENGTH, Layout
from elf_lightning.data.loading import RowLoading
from elf_lightning.data.preparing.cache import Cache, cache_root
from elf_lightning.data.reading.grammar import Stories
from elf_lightning.data.reading.hub import HubSource
from elf_lightning.data.reading.opening import Data, open_parallel, open_source, split_beside
from elf_lightning.data.reading.sources import Source
from elf_lightning.data.rows import Rows, is_whole
from elf_lightning.runtime.errors import ElfError, require, require_at_least, require_within
from elf_lightning.tokenizer import T5_SMALL, Tokenizer


class RowDataModule(RowLoading):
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
    """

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
    ) -> None:
        super().__init__(batch_size, loss_rows)
        require_at_least(1, workers=workers)
        require_at_least(0, hold_out=hold_out)
        self.hold_out, self.paper_outputs, self.format = hold_out, paper_outputs, format
        self.tokenizer_name, self.cache_dir, self.workers = tokenizer, cache_dir, workers
        self.lossless = lossless and format > 1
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
        if isinstance(source, HubSource) and serving == "train":
            return is_whole(self._cache(serving).folder(source, self._hold_out(serving)))
        return source is not None

    def _cache(self, split: str) -> Cache:
        return Cache(cache_root(self.cache_dir), self.layout, self.tokenizer, self.rules(split), self.workers)

    def _hold_out(self, split: str) -> int | None:
        return None if split != "train" else 0 if self.source("validation") else self.hold_out

    def rows(self, split: str) -> Rows:
        """The rows of "train", "validation" or "test"."""
        if split not in self._rows:
            serving, source = self.origin(split)
            if source is None:
                raise ElfError(f"There is no {split} data. Name a file, a folder or a hub set with --data.{split}.")
            folder = self._cache(serving).prepare(source, self._hold_out(serving))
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
        splits = [split for split in ("train", "validation", "test") if self.source(split)] or ["train"]
        for split in [*splits, "validation"] if "train" in splits else splits:
            self.rows(split)
        return cache_root(self.cache_dir)

    def name_of(self, split: str) -> str | None:
        """What tells this split's data from any other: its hub name, or else the digest of its rows."""
        source = self.origin(split)[1]
        if isinstance(source, HubSource):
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


def _is_given(data: Data) -> bool:
    return data is not None and not (isinstance(data, str) and not data)


def _open(module: RowDataModule, names: dict[str, Data], split: str, columns: list[str]) -> Source | None:
    rules, data = module.rules(split), names[split]
    if not _is_given(data):
        data = split_beside(names["train"], split, columns, rules) if _is_given(names["train"]) else None
    return None if data is None else open_source(data, split, columns, rules, cache_root(module.cache_dir))


class TextDataModule(RowDataModule):
    """Documents, packed into rows: OpenWebText, or the user's own.

    Args:
        train: A text, JSON, Parquet or CSV file, a folder or a glob of them, or a hub set as
            owner/name[:config][@revision][#split]. From Python, also a list of texts or a `datasets.Dataset`.
        validation: The same for validation. Unset, it is the validation files in `train`, else its last documents.
        test: The same for `elf test`. Unset, it is the test files in `train`, else the validation data.
        text_column: The column with the text. A dot reaches into a nested one. Without a header, its number.
        length: Positions in a row.
    """

    def __init__(
        self,
        train: Data = None,
        validation: Data = None,
        test: Data = None,
        text_column: str | int = TEXT_COLUMN,
        length: int = TEXT_LENGTH,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.layout = Layout(length, 0, self.paper_outputs)
        self.names = {"train": train, "validation": validation, "test": test}
        self.columns = [str(text_column)]

    def open(self, split: str) -> Source | None:
        return _open(self, self.names, split, self.columns)


class PairDataModule(RowDataModule):
    """A source and its target in each row: WMT14, XSum, or the user's own.

    Args:
        train: A CSV, TSV, JSON or Parquet file, a folder or a glob of them, or a hub set as
            owner/name[:config][@revision][#split]. With `train_targets`, a text file with a source on each line.
            From Python, also a list of mappings or of (source, target), or a `datasets.Dataset`.
        validation: The same for validation. Unset, it is the validation files in `train`, else its last pairs.
        test: The same for `elf test`. Unset, it is the test files in `train`, else the validation data.
        train_targets: A text file with the target for each line of `train`.
        validation_targets: The same for `validation`.
        test_targets: The same for `test`.
        source_column: The column with the source. A dot reaches into a nested one. Without a header, its number.
        target_column: The column with the target.
        length: Positions in a row, for source and target together.
        source_length: The most positions that the source takes. Unset, it is half of `length`.
    """

    def __init__(
        self,
        train: Data = None,
        validation: Data = None,
        test: Data = None,
        train_targets: str | None = None,
        validation_targets: str | None = None,
        test_targets: str | None = None,
        source_column: str | int = "source",
        target_column: str | int = "target",
        length: int = PAIR_LENGTH,
        source_length: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(
            str(source_column) != str(target_column), f"source_column and target_column are both '{source_column}'."
        )
        self.layout = Layout.for_pairs(length, source_length, self.paper_outputs)
        self.names = {"train": train, "validation": validation, "test": test}
        self.targets = {"train": train_targets, "validation": validation_targets, "test": test_targets}
        for split, targets in self.targets.items():
            require(
                not targets or _is_given(self.names[split]),
                f"--data.{split}_targets needs the sources too, as --data.{split}.",
            )
        self.columns = [str(source_column), str(target_column)]

    def open(self, split: str) -> Source | None:
        if self.targets[split]:
            return open_parallel(self.names[split], self.targets[split], self.rules(split))
        return _open(self, self.names, split, self.columns)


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
