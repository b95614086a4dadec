"""Whatever the user names as data, as a source of examples."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from elf_lightning.data.formats import Format
from elf_lightning.data.reading.files import InMemory, LocalFiles, ParallelFiles, SavedSet, holds_split, is_saved
from elf_lightning.data.reading.folders import DATA_SUFFIXES, is_glob
from elf_lightning.data.reading.hub import HubName, HubSource
from elf_lightning.data.reading.lines import suffix_of
from elf_lightning.data.reading.sources import Source
from elf_lightning.runtime.errors import ElfError

#: A path, a glob or a hub name. Or the examples themselves, as a list or a `datasets.Dataset`.
Data = str | Path | Iterable[Any] | None


def open_source(data: Data, split: str, columns: Sequence[str], format: Format, cache: Path) -> Source:
    """`columns` is [text] for documents and [source, target] for pairs."""
    if not isinstance(data, str | Path):
        return InMemory(data, split, columns, format)
    path = Path(data).expanduser()
    if is_saved(path):
        return SavedSet(path, split, columns, format)
    if path.exists() or is_glob(path):
        return LocalFiles(path, split, columns, format)
    meant_as_file = suffix_of(path) in DATA_SUFFIXES or Path(path.parts[0]).is_dir()
    name = None if meant_as_file else HubName.parse(str(data))
    if name is None:
        raise ElfError(f"{data} does not exist.")
    return HubSource(name, split, columns, format, cache / "hub")


def open_parallel(sources: Data, targets: Data, format: Format) -> Source:
    if not (isinstance(sources, str | Path) and isinstance(targets, str | Path)):
        raise ElfError(
            "Targets that are given apart must be a file, as their sources. In a list, give (source, target)."
        )
    return ParallelFiles(Path(sources).expanduser(), Path(targets).expanduser(), format)


def split_beside(train: Data, split: str, columns: Sequence[str], format: Format) -> Data:
    """The training data's folder or glob, if it has files for this other split too."""
    if not (format.finds_splits and isinstance(train, str | Path)):
        return None
    return train if holds_split(Path(train).expanduser(), split, len(columns) == 2, format) else None
