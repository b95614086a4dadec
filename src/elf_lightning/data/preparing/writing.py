"""Packing examples into rows, and writing those to a folder.

`tokens.bin` holds all ids, end to end. `ends.bin` holds two int64 offsets for each row: the ends of its source and its
target. A text row is stored without its EOS, so that the held-out documents can start in the middle of one.
`parts.bin` holds the hashes that tell which rows another split has too.
"""

import hashlib
import json
import os
import struct
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np

from elf_lightning.data.layout import Ids
from elf_lightning.data.preparing.encoding import Encoded, Encoder
from elf_lightning.data.preparing.overlap import hash_spans
from elf_lightning.runtime.atomic import write_text
from elf_lightning.runtime.errors import require
from elf_lightning.runtime.limits import FLAWED_ROWS, FLAWED_SHARE

PROGRESS = "progress.json"
_FILES = ("tokens.bin", "ends.bin", "parts.bin")
_FLAWED_FROM_THE_START = 1000  # after so many, a column's name is wrong, and reading on would only take hours
_ROWS_AT_A_TIME = 1024
_EXAMPLES_CHECKED = 1000  # for characters that the tokenizer cannot read


@dataclass
class _Progress:
    """All that is needed to go on writing after a whole shard."""

    shards: int = 0
    file_sizes: list[int] = field(default_factory=lambda: [0] * len(_FILES))
    tokens: int = 0
    row_start: int = 0
    gap: list[int] = field(default_factory=list)
    examples: int = 0
    sources_cut: int = 0
    targets_cut: int = 0
    paragraphs_cut: int = 0
    shortened: int = 0
    blank: int = 0
    left_out: int = 0
    without_source: int = 0
    first_flaw: str = ""
    characters: str = ""
    # Of what may be held out: where the last examples and their parts start, and the pairs' raw texts.
    starts: deque[int] = field(default_factory=deque)
    part_starts: deque[int] = field(default_factory=deque)
    texts: deque[tuple[str, str]] = field(default_factory=deque)


class Writer:
    """Goes on from what an earlier attempt left in `folder`. `hold_out` is the cache entry's."""

    def __init__(self, folder: Path, encoder: Encoder, hold_out: int | None) -> None:
        self.folder, self.encoder, self.hold_out = folder, encoder, hold_out
        self.source, self.layout = encoder.source, encoder.layout
        self.dtype = np.dtype(np.uint16 if len(encoder.tokenizer) <= 2**16 else np.uint32)
        self.progress = _earlier_progress(folder, hold_out)

    def write_shard(self, encoded: Iterable[Encoded]) -> None:
        with self._appending() as (tokens, ends, parts):
            for one in encoded:
                if not self._is_kept(one):
                    continue
                self.progress.examples += 1
                if self.progress.examples <= _EXAMPLES_CHECKED:
                    seen = self.progress.characters + one.example.source + one.example.target
                    self.progress.characters = "".join(sorted(set(seen)))
                if self.layout.has_source:
                    self._add_pair(one, tokens, ends)
                else:
                    self._add_document(one, tokens, ends, parts)
        self.progress.shards += 1

    def save_progress(self) -> None:
        write_text(self.folder / PROGRESS, json.dumps(vars(self.progress), default=list))

    @contextmanager
    def _appending(self) -> Iterator[list[BinaryIO]]:
        with ExitStack() as stack:
            files: list[BinaryIO] = [stack.enter_context((self.folder / name).open("ab")) for name in _FILES]
            for file, size in zip(files, self.progress.file_sizes, strict=True):
                file.truncate(size)  # drops what was written of a shard that was interrupted
            yield files
            for file in files:
                file.flush()
                os.fsync(file.fileno())
        self.progress.file_sizes = [(self.folder / name).stat().st_size for name in _FILES]

    def _is_kept(self, one: Encoded) -> bool:
        progress, flaw = self.progress, one.example.flaw
        if not flaw:
            progress.blank += not one.parts
            return bool(one.parts)
        progress.first_flaw = progress.first_flaw or flaw
        # A score must count every reference, also one whose source is empty.
        is_kept = self.hold_out is None and bool(one.parts)
        progress.without_source += is_kept
        progress.left_out += not is_kept
        require(progress.examples or progress.left_out < _FLAWED_FROM_THE_START, progress.first_flaw)
        return is_kept

    def _add_pair(self, one: Encoded, tokens: BinaryIO, ends: BinaryIO) -> None:
        progress, whole = self.progress, [part.ids for part in one.parts]
        source, target = self.layout.cut(*whole)
        progress.sources_cut += len(source) < len(whole[0])
        progress.targets_cut += len(target) < len(whole[1])
        progress.shortened += one.example.is_shortened
        progress.starts.append(progress.tokens)
        progress.texts.append((one.example.source, one.example.target))
        self._append(source, tokens)
        self._append(target, tokens)
        self._end_row(ends, len(source))

    def _add_document(self, one: Encoded, tokens: BinaryIO, ends: BinaryIO, parts: BinaryIO) -> None:
        """Fills rows greedily with whole parts."""
        progress, room = self.progress, self.layout.length - 1
        for number, part in enumerate(one.parts):
            if progress.tokens - progress.row_start + len(progress.gap) + len(part.ids) > room:
                self._end_row(ends)
                progress.paragraphs_cut += part.continues
            if progress.gap:
                self._append(progress.gap, tokens)
                progress.gap = []
            if number == 0:
                progress.starts.append(progress.tokens)
            progress.part_starts.append(progress.tokens)
            self._append(part.ids, tokens)
            if part.hash is not None:
                parts.write(struct.pack("<Qq", part.hash, progress.tokens))
        if one.gap is None or self.source.one_per_row:
            self._end_row(ends)
        else:
            progress.gap = one.gap

    def _append(self, ids: Ids, tokens: BinaryIO) -> None:
        tokens.write(np.asarray(ids, self.dtype).tobytes())
        self.progress.tokens += len(ids)

    def _end_row(self, ends: BinaryIO, source_length: int = 0) -> None:
        progress = self.progress
        if progress.tokens > progress.row_start:
            ends.write(struct.pack("=qq", progress.row_start + source_length, progress.tokens))
        progress.row_start, progress.gap = progress.tokens, []

    def finish(self) -> None:
        progress, tokenizer = self.progress, self.encoder.tokenizer
        self._require_few_flaws()
        with self._appending() as (_, file, _):
            self._end_row(file)
        boundary = 0
        if self.hold_out is not None:
            boundary = self.encoder.format.held_out_from(
                progress.starts, progress.part_starts, progress.examples, progress.tokens
            )
        held = sum(start >= boundary for start in progress.starts)
        tokens = np.asarray(np.memmap(self.folder / "tokens.bin", self.dtype, "r"))
        ends = np.fromfile(self.folder / "ends.bin", np.int64).reshape(-1, 2)
        if not progress.file_sizes[-1]:
            hash_spans(tokens, 0, np.union1d(ends[:, 1], [boundary or len(tokens)])).tofile(self.folder / "parts.bin")
        counts, digest = _counts_and_digest(tokens, ends, len(tokenizer))
        summary = {
            "dtype": self.dtype.name,
            "digest": f"{digest}:{boundary}",
            "held_out_from": boundary,
            "examples": progress.examples,
            "held_out": held,
            "rows": len(ends),
            "tokens": progress.tokens,
            "sources_cut": progress.sources_cut / progress.examples,
            "targets_cut": progress.targets_cut / progress.examples,
            "paragraphs_cut": progress.paragraphs_cut / len(ends),
            "shortened": progress.shortened,
            "unknown": counts[:, tokenizer.special.unk].sum() / progress.tokens,
            "bytes": counts[:, tokenizer.byte_ids].sum() / progress.tokens,
            "unreadable": tokenizer.unreadable([progress.characters]),
            "blank": progress.blank,
            "left_out": progress.left_out,
            "without_source": progress.without_source,
            "first_flaw": progress.first_flaw,
            "parts_size": (self.folder / "parts.bin").stat().st_size,
        }
        np.save(self.folder / "counts.npy", counts)
        (self.folder / "texts.json").write_text(json.dumps(list(progress.texts)[-held:] if held else []))
        (self.folder / "summary.json").write_text(json.dumps(summary))
        (self.folder / PROGRESS).unlink(missing_ok=True)

    def _require_few_flaws(self) -> None:
        progress, name = self.progress, self.source.name
        flawed, total = progress.left_out + progress.without_source, progress.examples + progress.left_out
        require(total, f"{name} is empty: it holds no {'pairs' if self.layout.has_source else 'text'}.")
        require(flawed < total, progress.first_flaw)
        require(
            flawed <= max(FLAWED_ROWS, FLAWED_SHARE * total),
            f"{flawed:,} of the {total:,} rows of {name} are flawed, which is more than {FLAWED_SHARE:.0%}. "
            f"The first is {progress.first_flaw}",
        )


def _earlier_progress(folder: Path, hold_out: int | None) -> _Progress:
    """A fresh start, unless the files hold all that the last saved progress says."""
    progress = _Progress()
    with suppress(OSError, ValueError, TypeError):
        saved = _Progress(**json.loads((folder / PROGRESS).read_text()))
        if all((folder / name).stat().st_size >= size for name, size in zip(_FILES, saved.file_sizes, strict=True)):
            progress = saved
    progress.starts, progress.texts = deque(progress.starts, hold_out), deque(progress.texts, hold_out)
    progress.part_starts = deque(progress.part_starts, hold_out or 0)
    return progress


def _counts_and_digest(tokens: np.ndarray, ends: np.ndarray, vocabulary_size: int) -> tuple[np.ndarray, str]:
    """How often each id occurs in sources and in targets, and the digest of the rows."""
    counts, digest, start = np.zeros(2 * vocabulary_size, np.int64), hashlib.sha256(), 0
    for first in range(0, len(ends), _ROWS_AT_A_TIME):
        block = ends[first : first + _ROWS_AT_A_TIME]
        sides = np.repeat(np.tile([0, vocabulary_size], len(block)), np.diff(block.ravel(), prepend=start))
        counts += np.bincount(sides + tokens[start : block[-1, 1]], minlength=len(counts))
        for row, end in zip(block, block[:, 1].tolist(), strict=True):
            digest.update(tokens[start:end].tobytes() + row.tobytes())
            start = end
    return counts.reshape(2, -1), digest.hexdigest()
