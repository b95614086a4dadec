"""The share of samples that repeat a long stretch of the training data."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from elf_lightning.evaluation.metrics.scores import pieces
from elf_lightning.runtime.limits import COPY_SEARCH_TOKENS

#: A sample is copied if it shares `STRETCH` tokens in a row. A shorter one must occur whole, and have `SHORTEST`.
STRETCH, SHORTEST = 50, 16
_CHUNK = 2**22
_WEIGHTS = np.random.default_rng(0).integers(2**64, size=STRETCH, dtype=np.uint64) | np.uint64(1)


def copied_share(samples: Sequence[Sequence[int]], corpus: np.ndarray) -> float:
    """`corpus` holds the training tokens end to end. It may be a memory map, which is read a chunk at a time."""
    arrays = [np.array(sample, np.uint64) for sample in samples]
    long, short = [a for a in arrays if len(a) >= STRETCH], [a for a in arrays if SHORTEST <= len(a) < STRETCH]
    searches = [_Search(group) for group in (long, short) if group]
    corpus = corpus[: COPY_SEARCH_TOKENS if searches else 0]
    for start in range(0, len(corpus), _CHUNK):
        chunk = corpus[start : start + _CHUNK + STRETCH].astype(np.uint64)
        for search in searches:
            search.read(chunk)
    return sum(int(search.copied.sum()) for search in searches) / len(samples)


class TextCorpus:
    """Training texts for a system whose tokenizer is unknown. Words and punctuation marks stand for its tokens."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._ids: dict[str, int] = {}
        tokens = (self._ids.setdefault(piece, len(self._ids) + 1) for text in texts for piece in pieces(text))
        self._tokens = np.fromiter(tokens, np.uint32)

    def copied_share(self, texts: Sequence[str]) -> float:
        return copied_share([[self._ids.get(piece, 0) for piece in pieces(text)] for text in texts], self._tokens)


def _hashes(tokens: np.ndarray, length: int, step: int = 1) -> np.ndarray:
    """A 64-bit hash of the `length` tokens at every `step`th position."""
    if len(tokens) < length:
        return np.zeros(0, np.uint64)
    return sliding_window_view(tokens, length)[::step] @ _WEIGHTS[:length]


class _HashSet:
    def __init__(self, hashes: np.ndarray) -> None:
        self.sorted = np.unique(hashes)
        self._possible = np.zeros(2**24, bool)  # by a hash's first bits: spares most look-ups the binary search
        self._possible[self.sorted >> 40] = True

    def find(self, hashes: np.ndarray) -> np.ndarray:
        """The positions in `hashes` of those that the set holds."""
        at = np.flatnonzero(self._possible[hashes >> 40])
        return at[self.sorted[self.sorted.searchsorted(hashes[at]) % len(self.sorted)] == hashes[at]]


class _Search:
    """A shared stretch covers a whole block of half its length, so only places near shared blocks are compared."""

    def __init__(self, samples: list[np.ndarray]) -> None:
        lengths = np.array([min(len(sample), STRETCH) for sample in samples])
        self._block, self._lengths = int(lengths.min()) // 2, np.unique(lengths)
        self._blocks = _HashSet(np.concatenate([_hashes(sample, self._block) for sample in samples]))
        stretches = [_hashes(sample, length) for sample, length in zip(samples, lengths, strict=True)]
        self._stretches = np.concatenate(stretches)
        self._owners = np.repeat(np.arange(len(samples)), [len(own) for own in stretches])
        self._wanted = _HashSet(self._stretches)
        self.copied = np.zeros(len(samples), bool)

    def read(self, chunk: np.ndarray) -> None:
        shared = self._blocks.find(_hashes(chunk, self._block, self._block))
        if not len(shared):
            return
        reach = int(self._lengths.max()) // self._block + 1
        is_near = np.zeros(len(chunk) // self._block + 1, bool)
        is_near[(shared[:, None] + np.arange(-reach, reach + 1)).clip(0, len(is_near) - 1)] = True
        near = chunk[is_near.repeat(self._block)[: len(chunk)]]
        for length in self._lengths:
            hashes = _hashes(near, length)
            if len(found := hashes[self._wanted.find(hashes)]):
                self.copied[self._owners[np.isin(self._stretches, found)]] = True
