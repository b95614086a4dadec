"""Reading prepared rows through a memory map."""

import json
from bisect import bisect_right
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from elf_lightning.core.batch import Batch
from elf_lightning.data.layout import Ids, Layout
from elf_lightning.data.preparing.overlap import PART, hash_spans, hash_text, hash_tokens, is_among
from elf_lightning.data.template import Verbatim
from elf_lightning.runtime.limits import COPY_SEARCH_TOKENS
from elf_lightning.tokenizer import SpecialIds

#: Above this share of byte tokens, rows hold little text and the encoder understands little of it.
_MANY_BYTES = 0.2
_ROWS_TO_MEASURE = 10_000


def is_whole(folder: Path) -> bool:
    """Whether the folder holds prepared rows, and none of its files was cut short or removed."""
    try:
        summary = json.loads((folder / "summary.json").read_text())
        json.loads((folder / "texts.json").read_text())
        np.load(folder / "counts.npy")
        sizes = {
            "tokens.bin": summary["tokens"] * np.dtype(summary["dtype"]).itemsize,
            "ends.bin": summary["rows"] * 16,
        }
        sizes |= {"parts.bin": summary["parts_size"]} if "parts_size" in summary else {}
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (FileNotFoundError, EOFError, ValueError, KeyError):
        return False


class Rows:
    """One side of a prepared folder: the rows before the held-out examples, or with `held_out` those from there on."""

    def __init__(self, folder: Path, layout: Layout, special: SpecialIds, held_out: bool) -> None:
        self.folder, self.layout, self.special = folder, layout, special
        self.summary = json.loads((folder / "summary.json").read_text())
        self._tokens = np.memmap(folder / "tokens.bin", self.summary["dtype"], "r")
        self._ends = np.memmap(folder / "ends.bin", np.int64, "r")
        boundary: int = self.summary["held_out_from"]
        self._low, self._high = (boundary, len(self._tokens)) if held_out else (0, boundary)
        # A text row that straddles the boundary serves both sides, each with its own part.
        self._first = int(self._ends.searchsorted(self._low, "right")) // 2 if self._low else 0
        last = int(self._ends.searchsorted(self._high, "left")) // 2
        self._count = last + 1 - self._first if self._high > self._low else 0

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The ids of a row's source and target."""
        row = self._first + index
        start = self._ends[2 * row - 1] if row else 0
        start, middle, end = (min(max(at, self._low), self._high) for at in (start, *self._ends[2 * row : 2 * row + 2]))
        source, target = self._tokens[start:middle], self._tokens[middle:end]
        return source, target if self.layout.has_source else np.append(target, self.special.eos)

    @property
    def digest(self) -> str:
        """Of the rows themselves, so a file that was only moved or saved anew keeps it."""
        return self.summary["digest"]

    @property
    def tokens(self) -> int:
        return self._high - self._low + (0 if self.layout.has_source else len(self))

    @property
    def ids(self) -> np.ndarray:
        """All rows end to end, as a memory map."""
        return self._tokens[self._low : self._high]

    def batch(self, index: Ids, slot: Ids | None = None) -> Batch:
        return self.layout.batch([self[i] for i in index], index, index if slot is None else slot, self.special)

    def typical_lengths(self) -> np.ndarray:
        """(n, 2) the tokens of the source and of the target, for rows from all over the data."""
        index = np.linspace(0, len(self) - 1, min(len(self), _ROWS_TO_MEASURE)).astype(np.int64)
        return np.array([[*map(len, self.layout.cut(*self[i]))] for i in index])

    def texts(self) -> list[list[str]]:
        """The raw [source, reference] of each held-out pair."""
        pairs = json.loads((self.folder / "texts.json").read_text())
        return [[Verbatim(source), reference] for source, reference in pairs] if self.layout.template else pairs

    def token_ids(self, with_sources: bool) -> np.ndarray:
        """The sorted ids that occur, and the special ones."""
        counts = np.load(self.folder / "counts.npy")
        return np.union1d(np.flatnonzero(counts[0 if with_sources else 1 :].sum(0)), self.special)

    def share_among(self, other: "Rows") -> float:
        """The share of these rows that `other` holds too: a pair itself, or all of a text row's paragraphs."""
        if not len(self):
            return 0.0
        parts = self._parts()
        new = parts["end"][~is_among(parts["hash"], other._parts()["hash"])]
        return len(np.setdiff1d(self._row_of(parts["end"]), self._row_of(new))) / len(self)

    def holds(self, texts: Sequence[str], ids: Sequence[Ids]) -> np.ndarray:
        """Whether each text is a whole paragraph of these rows. Data that came as `ids` knows only whole rows."""
        hashes = [*map(hash_text, texts), *(hash_tokens(np.array(row, self._tokens.dtype)) for row in ids)]
        occurs = is_among(np.array(hashes, np.uint64), self._parts(COPY_SEARCH_TOKENS)["hash"])
        return occurs[: len(texts)] | occurs[len(texts) :]

    def _row_of(self, ends: np.ndarray) -> np.ndarray:
        return self._ends.searchsorted(ends) // 2

    def _parts(self, most_tokens: int | None = None) -> np.ndarray:
        high = min(self._high, self._low + (most_tokens or self._high))
        if (self.folder / "parts.bin").exists():
            parts = np.memmap(self.folder / "parts.bin", PART, "r")
            first, last = (bisect_right(parts["end"], at) for at in (self._low, high))
            return parts[first:last]
        # Release 0.1.0 stored no hashes.
        ends = self._ends[1::2][self._first : self._first + len(self)].clip(max=self._high)
        return hash_spans(np.asarray(self._tokens), self._low, ends[ends <= high])

    def describe(self) -> str:
        summary = self.summary
        parts = [f"{len(self):,} rows", f"{self.tokens:,} tokens"]
        if self.layout.has_source:
            parts += [f"{summary['sources_cut']:.1%} of sources cut", f"{summary['targets_cut']:.1%} of targets cut"]
        elif cut := summary.get("paragraphs_cut"):
            parts.append(f"{cut:.1%} of rows end inside a paragraph")
        if summary["unknown"]:  # a model may know fewer tokens than its tokenizer, so "0% unknown" would mislead
            parts.append(f"{summary['unknown']:.2%} unknown to the tokenizer")
        return ", ".join(parts)

    def remarks(self) -> list[str]:
        """What was left out of this folder's rows, and whether its text suits the tokenizer."""
        summary, remarks = self.summary, []
        for key, what in ("left_out", "Flawed rows left out"), ("without_source", "Rows kept without a source"):
            if summary.get(key):
                remarks.append(f"{what}: {summary[key]:,}.")
        if remarks:
            remarks = [" ".join([*remarks, f"The first is {summary['first_flaw']}"])]
        if shortened := summary.get("shortened"):
            remarks.append(
                f"Sources cut by their oldest turns: {shortened:,}. A longer --data.source_length keeps more."
            )
        if summary.get("blank"):
            remarks.append(f"Blank rows skipped: {summary['blank']:,}.")
        if lost := summary.get("unreadable"):
            remarks.append(
                f"This tokenizer loses or changes characters, such as {lost[:40]!r}. "
                "A new run keeps them with --data.lossless true."
            )
        if summary.get("bytes", 0) > _MANY_BYTES:
            remarks.append(
                f"{summary['bytes']:.0%} of the tokens are bytes of characters that the tokenizer has no token for. "
                "Nothing is lost, but a multilingual encoder needs fewer: "
                "--model.embedder.name FacebookAI/xlm-roberta-base"
            )
        return remarks
