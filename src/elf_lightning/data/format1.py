"""Where release 0.1.0 made other rows than today's rules do. Its runs need theirs to continue."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from elf_lightning.data.formats import SOURCE_IDS, TARGET_IDS, Format
from elf_lightning.data.preparing.paragraphs import Part
from elf_lightning.data.reading.folders import Listing, split_in
from elf_lightning.data.reading.lines import read_documents, read_lines
from elf_lightning.data.reading.sources import Example
from elf_lightning.data.reading.tables import TABLE_SUFFIXES, is_table
from elf_lightning.runtime.errors import require
from elf_lightning.tokenizer import Tokenizer

_SPLIT_PREFIX = re.compile(r"(train|val|dev|test)(?:ing|id|idation)?(?![a-z])", re.IGNORECASE)


class Format1(Format):
    version = 1
    finds_splits = False

    def listing(self, path: Path, pairs: bool) -> Listing:
        splits: dict[str | None, list[Path]] = {}
        for file in sorted(path.rglob("*")):
            parts = file.relative_to(path).parts
            is_hidden = any(part.startswith(".") for part in parts)
            if file.suffix.lower() in (".txt", *TABLE_SUFFIXES) and file.is_file() and not is_hidden:
                named = next(filter(None, map(_SPLIT_PREFIX.match, parts)), None)
                splits.setdefault(split_in(named[1]) if named else None, []).append(file)
        if not splits:  # a glob or a kind of file that the release did not read
            return super().listing(path, pairs)
        if "train" not in splits or not splits.keys() & {"validation", "test"}:
            return Listing({None: sorted(file for files in splits.values() for file in files)}, [])
        require(None not in splits, f"{path} has files named after splits, and others that belong to none.")
        return Listing(splits, [])

    def lines(self, path: Path) -> Iterator[str]:
        return map(str.strip, read_lines(path))

    def is_plain_text(self, path: Path, columns: Sequence[str]) -> bool:
        return len(columns) == 1 and not is_table(path)

    def require_column(self, files: Sequence[Path], columns: Sequence[str]) -> None:
        pass

    def documents(self, path: Path, whole_file: bool) -> Iterator[tuple[int, Example]]:
        return ((line, Example("", text)) for line, text in read_documents(path, whole_file) if text.strip())

    def example(self, record: Mapping[str, Any], columns: Sequence[str], place: str) -> Example:
        read = super().example(record, columns, place)
        return read if read.ids else read._replace(source=read.source.strip(), target=read.target.strip())

    def is_tokenised(self, record: Mapping[str, Any], columns: Sequence[str]) -> bool:
        return SOURCE_IDS in record if len(columns) == 2 else columns[0] not in record and TARGET_IDS in record

    def ended(self, ids: list[int], eos: int) -> list[int]:
        return ids

    def parts(self, documents: Sequence[str], tokenizer: Tokenizer, room: int) -> list[list[Part]]:
        """Each line is a paragraph, and a long one is cut wherever the row ends."""
        lines = iter(tokenizer.encode([line for document in documents for line in document.split("\n")]))
        return [
            [
                Part(np.array(ids[start : start + room], np.int64), None, start > 0)
                for ids in islice(lines, document.count("\n") + 1)
                for start in range(0, len(ids), room)
            ]
            for document in documents
        ]

    def held_out_from(self, starts: Sequence[int], part_starts: Sequence[int], examples: int, tokens: int) -> int:
        held = min(len(starts), math.ceil(0.05 * examples), examples - 1)
        return starts[-held] if held else tokens
