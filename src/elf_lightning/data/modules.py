"""The LightningDataModules: text, pairs and the quickstart's stories."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from elf_lightning.data.formats import TEXT_COLUMN
from elf_lightning.data.layout import Layout
from elf_lightning.data.loading import RowDataModule
from elf_lightning.data.preparing.cache import cache_root
from elf_lightning.data.reading.files import InMemory, LocalFiles, ParallelFiles, SavedSet, holds_split, is_saved
from elf_lightning.data.reading.folders import DATA_SUFFIXES, is_glob
from elf_lightning.data.reading.grammar import Stories
from elf_lightning.data.reading.hub import HUB_NAME, HubSource
from elf_lightning.data.reading.lines import suffix_of
from elf_lightning.data.reading.sources import Source
from elf_lightning.runtime.errors import ElfError, require, require_at_least, require_within

#: A path, a glob or a hub name. Or the examples themselves, as a list or a `datasets.Dataset`.
Data = str | Path | Iterable[Any] | None


def _is_given(data: Data) -> bool:
    return data is not None and not (isinstance(data, str) and not data)


def open_data(module: RowDataModule, names: dict[str, Data], split: str, columns: list[str]) -> Source | None:
    """Whatever the user named for this split. `columns` is [text] for documents and [source, target] for pairs."""
    format, data = module.rules(split), names[split]
    if not _is_given(data):
        data = names["train"]  # its folder or glob may have files for this split too
        if not (format.finds_splits and isinstance(data, str | Path) and _is_given(data)):
            return None
        if not holds_split(Path(data).expanduser(), split, len(columns) > 1, format):
            return None
    if not isinstance(data, str | Path):
        return InMemory(data, split, columns, format)
    path = Path(data).expanduser()
    if is_saved(path):
        return SavedSet(path, split, columns, format)
    if path.exists() or is_glob(path):
        return LocalFiles(path, split, columns, format)
    hub_name = HUB_NAME.fullmatch(str(data))
    if hub_name is None or suffix_of(path) in DATA_SUFFIXES or Path(path.parts[0]).is_dir():  # then a file was meant
        raise ElfError(f"{data} does not exist.")
    return HubSource(hub_name, split, columns, format, cache_root(module.cache_dir) / "hub")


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
        length: int = 1024,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.layout = Layout(length, 0, self.paper_outputs)
        self.names = {"train": train, "validation": validation, "test": test}
        self.columns = [str(text_column)]

    def open(self, split: str) -> Source | None:
        return open_data(self, self.names, split, self.columns)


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
        length: int = 128,
        source_length: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(
            str(source_column) != str(target_column), f"source_column and target_column are both '{source_column}'."
        )
        self.layout = Layout(length, length // 2 if source_length is None else source_length, self.paper_outputs)
        require_within(1, length - 1, source_length=self.layout.source_length)
        self.names = {"train": train, "validation": validation, "test": test}
        self.targets = {"train": train_targets, "validation": validation_targets, "test": test_targets}
        for split, targets in self.targets.items():
            require(
                not targets or self.is_named(split),
                f"--data.{split}_targets needs the sources too, as --data.{split}.",
            )
        self.columns = [str(source_column), str(target_column)]

    def is_named(self, split: str) -> bool:
        return _is_given(self.names[split])

    def open(self, split: str) -> Source | None:
        sources, targets = self.names[split], self.targets[split]
        if not targets:
            return open_data(self, self.names, split, self.columns)
        if not (isinstance(sources, str | Path) and isinstance(targets, str | Path)):
            raise ElfError(
                "Targets that are given apart must be a file, as their sources. In a list, give (source, target)."
            )
        return ParallelFiles(Path(sources).expanduser(), Path(targets).expanduser(), self.rules(split))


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
