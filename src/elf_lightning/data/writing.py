"""Packing examples into rows, and writing those to a folder.

`tokens.bin` holds all ids, end to end. `ends.bin` holds two int64 offsets for each row: the ends of its source and its
target. A text row is stored without its EOS, so that the held-out documents can start in the middle of one.
"""

import hashlib
import json
import math
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from elf_lightning.data.layout import Layout
from elf_lightning.data.sources import Example, Source
from elf_lightning.errors import require
from elf_lightning.tokenizer import UNK

_MOST_HELD_OUT = 0.05


class _Rows:
    def __init__(self, tokens: BinaryIO, ends: BinaryIO, vocabulary_size: int, name: str) -> None:
        self.tokens, self.ends, self.name = tokens, ends, name
        self.dtype = np.uint16 if vocabulary_size <= 2**16 else np.uint32
        self.counts = np.zeros((2, vocabulary_size), np.int64)  # of each id, in sources and in targets
        self.digest = hashlib.sha256()
        self.count = self.size = 0

    def add(self, source: np.ndarray, target: np.ndarray) -> None:
        """Append a row."""
        ids = np.concatenate([source, target])
        require(
            len(ids) and ids.min() >= 0 and ids.max() < self.counts.shape[1],
            f"{self.name} holds a row that is empty, or whose token ids are not this tokenizer's.",
        )
        np.add.at(self.counts[0], source, 1)
        np.add.at(self.counts[1], target, 1)
        ends = np.array([self.size + len(source), self.size + len(ids)], np.int64)
        for file, content in (self.tokens, ids.astype(self.dtype).tobytes()), (self.ends, ends.tobytes()):
            file.write(content)
            self.digest.update(content)
        self.count += 1
        self.size += len(ids)


class _Packer:
    """Fills rows greedily with whole paragraphs, and splits only one that no row could hold."""

    def __init__(self, rows: _Rows, room: int) -> None:
        self.rows, self.room = rows, room
        self.waiting: list[np.ndarray] = []
        self.used = 0

    def add(self, paragraph: np.ndarray) -> None:
        for start in range(0, len(paragraph), self.room):
            part = paragraph[start : start + self.room]
            if self.used + len(part) > self.room:
                self.end_row()
            self.waiting.append(part)
            self.used += len(part)

    def end_row(self) -> None:
        if self.waiting:
            self.rows.add(np.empty(0, np.int64), np.concatenate(self.waiting))
        self.waiting, self.used = [], 0


def write_rows(
    folder: Path,
    source: Source,
    encoded: Iterable[tuple[Example, list[np.ndarray]]],
    layout: Layout,
    vocabulary_size: int,
    hold_out: int | None,
) -> None:
    """Write the rows, and hold out up to `hold_out` last examples. None holds out all, for a split to score on."""
    last: deque[tuple[int, Example | None]] = deque(maxlen=hold_out)  # where each starts, and a pair's raw text
    examples = sources_cut = targets_cut = 0
    with (folder / "tokens.bin").open("wb") as tokens, (folder / "ends.bin").open("wb") as ends:
        rows = _Rows(tokens, ends, vocabulary_size, source.name)
        packer = _Packer(rows, layout.length - 1)
        for example, pieces in encoded:
            if not pieces:
                continue
            examples += 1
            last.append((rows.size + packer.used, example if layout.has_source else None))
            if layout.has_source:
                kept_source, kept_target = map(np.asarray, layout.cut(*pieces))
                sources_cut += len(kept_source) < len(pieces[0])
                targets_cut += len(kept_target) < len(pieces[1])
                rows.add(kept_source, kept_target)
                continue
            for paragraph in pieces:
                packer.add(paragraph)
            if source.one_per_row or example.ids:
                packer.end_row()
        packer.end_row()
    require(examples, f"{source.name} is empty: it holds no {'pairs' if layout.has_source else 'text'}.")

    held = list(last)
    if hold_out is not None:
        held = held[len(held) - min(hold_out, math.ceil(_MOST_HELD_OUT * examples), examples - 1) :]
    held_out_from = held[0][0] if held else rows.size
    summary = {
        "dtype": np.dtype(rows.dtype).name,
        "digest": f"{rows.digest.hexdigest()}:{held_out_from}",
        "held_out_from": held_out_from,
        "examples": examples,
        "held_out": len(held),
        "rows": rows.count,
        "tokens": rows.size,
        "sources_cut": sources_cut / examples,
        "targets_cut": targets_cut / examples,
        "unknown": rows.counts[:, UNK].sum() / rows.size,
    }
    np.save(folder / "counts.npy", rows.counts)
    (folder / "texts.json").write_text(json.dumps([example[:2] for _, example in held if example]))
    (folder / "summary.json").write_text(json.dumps(summary))
