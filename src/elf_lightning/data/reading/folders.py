"""Which files of a folder or a glob are data, and which split each belongs to."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from elf_lightning.data.reading.lines import suffix_of
from elf_lightning.data.reading.tables import TABLE_SUFFIXES
from elf_lightning.runtime.errors import ElfError, require

DATA_SUFFIXES = (".txt", ".md", ".rst", *TABLE_SUFFIXES)
_SPLIT_WORD = re.compile(r"(?<![a-z])(train(?:ing)?|val(?:id(?:ation)?)?|dev|test(?:ing)?)(?![a-z])", re.IGNORECASE)
_SPLIT_OF = {"tra": "train", "val": "validation", "dev": "validation", "tes": "test"}
_METADATA = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")
#: At a folder's top, these describe the data. Further down they may be the data, as in a corpus of repositories.
_DESCRIPTIONS = ("readme", "license", "licence")
_NAMED = 10


class Listing(NamedTuple):
    """`splits` holds the files of each split. Its only key is None where the names do not tell splits apart."""

    splits: dict[str | None, list[Path]]
    notes: list[str]

    def files(self, split: str) -> list[Path]:
        return self.splits.get(split) or self.splits.get(None, [])


def split_in(name: str) -> str | None:
    """The split that a word anywhere in the name stands for."""
    word = _SPLIT_WORD.search(name)
    return _SPLIT_OF[word[1][:3].lower()] if word else None


def choose_split(present: Sequence[str], wanted: str, name: str) -> str:
    """Which split of a saved or a hub set serves `wanted`: that of its name, one such as "dev", or the only one."""
    fits = [wanted] if wanted in present else [split for split in present if split_in(split) == wanted] or present
    require(len(fits) == 1, f"{name} has no single {wanted} split. Its splits are: {', '.join(present)}.")
    return fits[0]


def is_glob(path: Path) -> bool:
    return not path.exists() and any(character in str(path) for character in "*?[")


def glob_matches(path: Path) -> list[Path]:
    return sorted(map(Path, glob.glob(str(path), recursive=True))) if is_glob(path) else []  # noqa: PTH207


def list_files(path: Path, pairs: bool) -> Listing:
    """Of a folder at any depth, or of a glob. A file that a glob matches is data whatever its suffix."""
    matches = glob_matches(path)
    require(matches or path.is_dir(), f"No file matches {path}.")
    top = next(folder for folder in (path, *path.parents) if folder.exists())
    seen: set[Path] = set()
    # `**` matches a folder and all within it, so there the folder is not entered a second time.
    parents = {match.parent for match in matches}
    entries = sorted({entry for start in matches or [path] if start not in parents for entry in _walk(start, seen)})
    suffixes, matched = (".txt", *TABLE_SUFFIXES) if pairs else DATA_SUFFIXES, set(matches)

    def is_data(entry: Path) -> bool:
        name = entry.name.lower()
        describes = name in _METADATA or (entry.parent == top and name.split(".")[0] in _DESCRIPTIONS)
        is_wanted = entry in matched or (suffix_of(entry) in suffixes and not name.startswith("."))
        return is_wanted and entry.is_file() and not describes

    by_target: dict[Path, Path] = {}
    for entry in filter(is_data, entries):
        by_target.setdefault(entry.resolve(), entry)  # a link may lead to a file that is read anyway
    files = list(by_target.values())
    skipped = sorted(set(entries) - set(files))
    notes = [f"Skipped in {path}: {_some(skipped, top)}."] if skipped else []
    require(files, " ".join([f"{path} holds no data: no file that ends in {', '.join(suffixes)}.", *notes]))
    return _by_split(files, top, notes)


def _walk(path: Path, seen: set[Path]) -> Iterator[Path]:
    """The files below, also through links. A hidden folder, or one that was entered before, is yielded itself."""
    if not path.is_dir() or path.resolve() in seen:
        yield path
        return
    seen.add(path.resolve())
    # Links come last, so that a folder is entered under its own name.
    for entry in sorted(path.iterdir(), key=lambda entry: (entry.is_symlink(), entry)):
        yield from [entry] if entry.name.startswith(".") else _walk(entry, seen)


def _by_split(files: list[Path], top: Path, notes: list[str]) -> Listing:
    splits: dict[str | None, list[Path]] = {}
    for file in files:
        splits.setdefault(next(filter(None, map(split_in, file.relative_to(top).parts)), None), []).append(file)
    unnamed = splits.pop(None, [])
    # In a folder of notes, "train_journey.md" and "blood_test.md" name no splits.
    if len(splits) < 2 or 2 * len(unnamed) > len(files):
        scored = [*splits.get("validation", []), *splits.get("test", [])]
        if scored and len(scored) < len(files):
            notes = [*notes, f"Read with the other files, though named like a split: {_some(scored, top)}."]
        return Listing({None: files}, notes)
    if unnamed:
        raise ElfError(
            f"{top} has files named after splits, but {unnamed[0]} belongs to none. "
            f"Move it, or name each split's files by a glob, such as '{top / '*train*'}'."
        )
    return Listing(splits, notes)


def _some(paths: Sequence[Path], top: Path) -> str:
    """The first few by name, and the others by their suffixes."""
    named = ", ".join(os.path.relpath(path, top) for path in paths[:_NAMED])
    kinds = sorted({path.suffix or "no suffix" for path in paths[_NAMED:]})
    return f"{named} and {len(paths) - _NAMED:,} more ({', '.join(kinds[:_NAMED])})" if kinds else named
