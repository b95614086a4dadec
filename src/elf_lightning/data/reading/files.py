"""The sources on this machine: files, folders, saved sets, and lists in memory."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Any

from elf_lightning.data.formats import Format
from elf_lightning.data.reading.columns import as_record, checked
from elf_lightning.data.reading.folders import DATA_SUFFIXES, choose_split, glob_matches, is_glob, split_in
from elf_lightning.data.reading.lines import require_file, suffix_of
from elf_lightning.data.reading.sources import Example, Source
from elf_lightning.runtime.errors import ElfError, first_line, require


def _digest(path: Path) -> str:
    """Of the content: a size and a date can stay the same when a file changes."""
    require_file(path)
    require(path.is_file(), f"{path} is not a regular file. Data is read more than once, so save it first.")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _as_text(example: Example, source_place: str, target_place: str) -> Example:
    try:
        checked(example.source, source_place), checked(example.target, target_place)
    except ElfError as error:
        return Example("", "", flaw=str(error))
    return example


def numbered_examples(records: Iterable[Any], columns: Sequence[str], name: str, format: Format) -> Iterator[Example]:
    for number, record in enumerate(records, 1):
        place = f"{name}, row {number}"
        yield format.example(as_record(record, columns, place), columns, place)


class LocalFiles(Source):
    """A file, a folder of files or a glob."""

    def __init__(self, path: Path, split: str, columns: Sequence[str], format: Format) -> None:
        self.name, self.columns, self.format, self.files = str(path), columns, format, [path]
        if path.is_dir() or is_glob(path):
            listing = format.listing(path, pairs=len(columns) > 1)
            self.files, self.notes = listing.files(split), listing.notes
            require(self.files, f"{path} holds files of other splits, but no {split} data.")
            if None not in listing.splits:
                others = f" and {len(self.files) - 1:,} more files" if len(self.files) > 1 else ""
                self.notes = [f"The {split} data is {self.files[0]}{others}.", *listing.notes]
        if split == "train":
            format.require_column(self.files, columns)

    def fingerprint(self) -> Any:
        return [self.columns, [(suffix_of(file), _digest(file)) for file in self.files]]

    def examples(self) -> Iterator[Example]:
        for file in self.files:
            if self.format.is_plain_text(file, self.columns):
                for line, document in self.format.documents(file, whole_file=len(self.files) > 1):
                    yield _as_text(document, "", f"{file}, from line {line}")
            else:
                for where, record in self.format.records(file, self.columns):
                    yield self.format.example(record, self.columns, f"{file}, {where}")


def is_saved(folder: Path) -> bool:
    """Whether `save_to_disk` of the `datasets` library wrote this folder."""
    return (folder / "dataset_dict.json").is_file() or (
        (folder / "state.json").is_file() and any(folder.glob("*.arrow"))
    )


def saved_splits(folder: Path) -> list[str]:
    """Empty for a folder that holds one `Dataset`."""
    index = folder / "dataset_dict.json"
    try:
        return list(json.loads(index.read_bytes())["splits"]) if index.is_file() else []
    except (ValueError, KeyError, TypeError) as error:
        raise ElfError(f"{index} does not list the set's splits.") from error


class SavedSet(Source):
    """A folder that the `datasets` library saved. Its `load_dataset` would misread that as metadata."""

    def __init__(self, folder: Path, split: str, columns: Sequence[str], format: Format, name: str = "") -> None:
        self.name, self.columns, self.format, self.folder = name or str(folder), columns, format, folder
        if splits := saved_splits(folder):
            self.folder = folder / choose_split(splits, split, self.name)
            if self.folder.name != split:
                self.notes = [f"The {split} data is the split '{self.folder.name}' of {self.name}."]

    def fingerprint(self) -> Any:
        return [self.columns, [(file.suffix, _digest(file)) for file in sorted(self.folder.glob("*.arrow"))]]

    def examples(self) -> Iterator[Example]:
        import datasets

        try:
            records = datasets.load_from_disk(str(self.folder)).with_format(None)
        except (OSError, ValueError, KeyError) as error:
            raise ElfError(f"Cannot read the data set in {self.folder}: {first_line(error)}") from error
        return numbered_examples(records, self.columns, self.name, self.format)


def holds_split(path: Path, split: str, pairs: bool, format: Format) -> bool:
    """Whether a folder or a glob has data that is named after this split, beside other data."""
    if is_saved(path):
        return len(splits := saved_splits(path)) > 1 and sum(split_in(name) == split for name in splits) == 1
    return (path.is_dir() or any(glob_matches(path))) and split in format.listing(path, pairs).splits


class ParallelFiles(Source):
    """Two text files whose lines belong together."""

    def __init__(self, sources: Path, targets: Path, format: Format) -> None:
        self.name, self.sources, self.targets, self.format = str(sources), sources, targets, format

    def fingerprint(self) -> Any:
        return ["parallel", _digest(self.sources), _digest(self.targets)]

    def examples(self) -> Iterator[Example]:
        paths = self.sources, self.targets
        counts = [self._count_lines(path) for path in paths]
        with_text = [last_with_text for _, last_with_text in counts]
        require(
            with_text[0] == with_text[1] or counts[0][0] == counts[1][0],
            f"{self.sources} has {with_text[0]} lines, but {self.targets} has {with_text[1]}: "
            f"line {min(with_text) + 1} has no partner.",
        )
        for line, (source, target) in enumerate(zip_longest(*map(self.format.lines, paths), fillvalue=""), 1):
            if source or target:
                places = f"{self.sources}, line {line}", f"{self.targets}, line {line}"
                yield _as_text(self.format.pair(source, target, *places), *places)

    def _count_lines(self, path: Path) -> tuple[int, int]:
        """All, and those up to the last that is not blank."""
        count = with_text = 0
        for count, line in enumerate(self.format.lines(path), 1):
            with_text = count if line else with_text
        return count, with_text


def _names_a_file(item: Any) -> bool:
    return isinstance(item, str | Path) and (str(item).endswith(DATA_SUFFIXES) or os.path.isfile(item))  # noqa: PTH113


class InMemory(Source):
    """A list of texts, mappings or tuples, or a `datasets.Dataset`."""

    def __init__(self, items: Any, split: str, columns: Sequence[str], format: Format) -> None:
        self.name, self.columns, self.format = f"the {split} data", columns, format
        if isinstance(items, list | tuple):
            require(
                not (items and all(map(_names_a_file, items))),
                f"A list as {self.name} holds the examples themselves. Name several files by a folder or a glob.",
            )
        else:
            from datasets import Dataset

            require(
                isinstance(items, Dataset),
                f"A {type(items).__name__} cannot be {self.name}. Give a path, a hub name, a list or a Dataset.",
            )
            items = items.with_format(None)
        self.items = items

    def fingerprint(self) -> Any:
        return ["memory", self._content]

    @cached_property
    def _content(self) -> str:
        digest = hashlib.sha256()
        for example in self.examples():
            digest.update(json.dumps(example).encode())
        return digest.hexdigest()

    def examples(self) -> Iterator[Example]:
        return numbered_examples(self.items, self.columns, self.name, self.format)
