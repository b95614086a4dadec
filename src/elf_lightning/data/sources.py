"""Whatever the user names as data, as a stream of examples."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from elf_lightning.data.columns import pick
from elf_lightning.data.hub import HubSet, read_saved, saved_set
from elf_lightning.data.lines import read_documents, read_lines, require_file
from elf_lightning.data.tables import TABLE_SUFFIXES, Records, is_table, read_table
from elf_lightning.errors import ElfError, require

_DATA_SUFFIXES = (".txt", *TABLE_SUFFIXES)
_SPLIT_NAME = re.compile(r"(train|val|dev|test)(?:ing|id|idation)?(?![a-z])", re.IGNORECASE)
_SPLIT_OF = {"train": "train", "val": "validation", "dev": "validation", "test": "test"}


class Example(NamedTuple):
    """A document, which has only a target, or a pair. The authors' tokenised sets come with their `ids`."""

    source: str
    target: str
    ids: tuple[list[int], list[int]] | None = None


class Source:
    """Examples with a name, and a fingerprint that changes whenever they do."""

    name: str
    #: Every example starts a row, instead of being packed after the one before.
    one_per_row = False

    def fingerprint(self) -> Any:
        raise NotImplementedError

    def examples(self) -> Iterator[Example]:
        raise NotImplementedError


def open_source(name: str, split: str, columns: Sequence[str], targets: str | None = None) -> Source:
    """`columns` is (text,) for documents and (source, target) for pairs."""
    path = Path(name).expanduser()
    if targets is not None:
        return ParallelFiles(path, Path(targets).expanduser())
    if path.exists():
        return LocalFiles(path, split, columns)
    meant_as_file = path.suffix.lower() in _DATA_SUFFIXES or Path(name.split("/")[0] or "/").is_dir()
    hub_set = None if meant_as_file else HubSet.parse(name, split)
    if hub_set is None:
        raise ElfError(f"{name} does not exist.")
    return HubSource(hub_set, columns)


def _digest(path: Path) -> str:
    """Of the content: a size and a date can stay the same when a file changes."""
    require_file(path)
    require(path.is_file(), f"{path} is not a regular file. Data is read more than once, so save it first.")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _pair(source: str, target: str, source_place: str, target_place: str) -> Example:
    require(source, f"{source_place}: the source is missing.")
    require(target, f"{target_place}: the target is missing.")
    return Example(source, target)


def _examples(records: Records, columns: Sequence[str], name: str) -> Iterator[Example]:
    for where, record in records:
        if len(columns) == 1 and columns[0] not in record and "input_ids" in record:
            yield Example("", "", ([], _ids(record, "input_ids", f"{name}, {where}")))
        elif len(columns) == 1:
            yield Example("", pick(record, columns, f"{name}, {where}")[0])
        elif "condition_input_ids" in record:
            source_ids, target_ids = (_ids(record, c, f"{name}, {where}") for c in ("condition_input_ids", "input_ids"))
            yield Example(record.get("input", ""), record.get("target", ""), (source_ids, target_ids))
        elif any(texts := pick(record, columns, f"{name}, {where}")):
            yield _pair(texts[0], texts[1], f"{name}, {where}", f"{name}, {where}")


def _ids(record: dict[str, Any], column: str, place: str) -> list[int]:
    try:
        return list(map(int, record[column]))
    except (KeyError, TypeError, ValueError) as error:
        raise ElfError(f"{place}: '{column}' is not a list of token ids.") from error


class LocalFiles(Source):
    """A file, a folder of files, or a folder that `datasets` saved."""

    def __init__(self, path: Path, split: str, columns: Sequence[str]) -> None:
        self.name, self.columns = str(path), columns
        self.saved = saved_set(path, split)
        if self.saved:
            self.files = sorted(self.saved.glob("*.arrow"))
        else:
            self.files = _folder_files(path, split) if path.is_dir() else [path]
        require(self.files, f"{path} holds no {split} data: no file that ends in {', '.join(_DATA_SUFFIXES)}.")

    def fingerprint(self) -> Any:
        return [self.columns, [(file.suffix.lower(), _digest(file)) for file in self.files]]

    def examples(self) -> Iterator[Example]:
        if self.saved:
            yield from _examples(read_saved(self.saved), self.columns, self.name)
            return
        for file in self.files:
            if len(self.columns) == 1 and not is_table(file):
                yield from (Example("", text) for _, text in read_documents(file, whole_file=len(self.files) > 1))
            else:
                yield from _examples(read_table(file, self.columns), self.columns, str(file))


def _folder_files(folder: Path, split: str) -> list[Path]:
    """The data files below a folder. Where their names tell splits apart, only those of this split."""
    splits: dict[Path, str | None] = {}
    for file in sorted(folder.rglob("*")):
        parts = file.relative_to(folder).parts
        if file.suffix.lower() in _DATA_SUFFIXES and file.is_file() and not any(p.startswith(".") for p in parts):
            named = next(filter(None, map(_SPLIT_NAME.match, parts)), None)
            splits[file] = _SPLIT_OF[named[1].lower()] if named else None
    found = set(splits.values())
    if "train" not in found or not found & {"validation", "test"}:
        return list(splits)
    unnamed = next((file for file, its_split in splits.items() if its_split is None), None)
    require(unnamed is None, f"{folder} has files named after splits, but {unnamed} belongs to none. Name the files.")
    return [file for file, its_split in splits.items() if its_split == split]


class HubSource(Source):
    def __init__(self, hub_set: HubSet, columns: Sequence[str]) -> None:
        self.name, self.hub_set, self.columns = hub_set.repository, hub_set, columns

    @property
    def protocol_name(self) -> str:
        """The set and its split, and which way round a translation set is read."""
        config = f":{self.hub_set.config}" if self.hub_set.config else ""
        return f"{self.name}{config}#{self.hub_set.split} {'>'.join(self.columns)}"

    def fingerprint(self) -> Any:
        return [self.columns, self.name, self.hub_set.config, self.hub_set.commit, self.hub_set.split]

    def examples(self) -> Iterator[Example]:
        return _examples(self.hub_set.read(), self.columns, self.name)


@dataclass
class ParallelFiles(Source):
    """Two text files whose lines belong together."""

    sources: Path
    targets: Path

    def __post_init__(self) -> None:
        self.name = str(self.sources)

    def fingerprint(self) -> Any:
        return ["parallel", _digest(self.sources), _digest(self.targets)]

    def examples(self) -> Iterator[Example]:
        counts = [_last_line_with_text(self.sources), _last_line_with_text(self.targets)]
        require(
            counts[0] == counts[1],
            f"{self.sources} has {counts[0]} lines, but {self.targets} has {counts[1]}: "
            f"line {min(counts) + 1} has no partner.",
        )
        for line, texts in enumerate(zip_longest(read_lines(self.sources), read_lines(self.targets), fillvalue=""), 1):
            source, target = (text.strip() for text in texts)
            if source or target:
                yield _pair(source, target, f"{self.sources}, line {line}", f"{self.targets}, line {line}")


def _last_line_with_text(path: Path) -> int:
    return max((number for number, line in enumerate(read_lines(path), 1) if not line.isspace()), default=0)
