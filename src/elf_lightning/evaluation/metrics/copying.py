"""The share of samples that repeat the training data: a long stretch of it, or nothing but whole lines."""

from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from elf_lightning.evaluation.metrics.scores import split_words
from elf_lightning.runtime.limits import COPY_SEARCH_TOKENS

#: A sample is copied if it shares `STRETCH` tokens in a row. A shorter one must occur whole, and have `SHORTEST`.
STRETCH, SHORTEST = 50, 16
_CHUNK = 2**22
_WEIGHTS = np.random.default_rng(0).integers(2**64, size=STRETCH, dtype=np.uint64) | np.uint64(1)


def copied_share(
    texts: Sequence[str],
    samples: Sequence[Sequence[int]],
    corpus: np.ndarray,
    are_training_texts: Callable[[Sequence[str]], np.ndarray],
) -> float:
    """Of the `texts`, whose tokens are `samples`.

    Args:
        corpus: The training tokens end to end. It may be a memory map, which is read a chunk at a time.
        are_training_texts: Says of each text whether it is a whole line or paragraph of the training data.
    """
    lines = [[line for line in text.split("\n") if line.strip()] for text in texts]
    candidates = [*texts, *(line for text_lines in lines for line in text_lines)]
    whole = set(compress(candidates, are_training_texts(candidates)))
    is_whole = [
        bool(parts) and (text in whole or set(parts) <= whole) for text, parts in zip(texts, lines, strict=True)
    ]
    return float(np.mean(shares_a_stretch(samples, corpus) | is_whole))


def shares_a_stretch(samples: Sequence[Sequence[int]], corpus: np.ndarray) -> np.ndarray:
    lengths, is_copied = np.array(list(map(len, samples))), np.zeros(len(samples), bool)
    groups = np.flatnonzero(lengths >= STRETCH), np.flatnonzero((lengths >= SHORTEST) & (lengths < STRETCH))
    arrays = [np.array(sample, np.uint64) for sample in samples]
    searches = [(group, _Search([arrays[i] for i in group.tolist()])) for group in groups if len(group)]
    corpus = corpus[: COPY_SEARCH_TOKENS if searches else 0]
    for start in range(0, len(corpus), _CHUNK):
        chunk = corpus[start : start + _CHUNK + STRETCH].astype(np.uint64)
        for group, search in searches:
            is_copied[group[search.copied_in(chunk)]] = True
    return is_copied


class TextCorpus:
    """Training texts for a system whose tokenizer is unknown. Words and punctuation marks stand for its tokens."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._ids: dict[str, int] = {}
        self._lines = {hash(_words(line)) for text in texts for line in text.split("\n")}
        tokens = (self._ids.setdefault(word, len(self._ids) + 1) for text in texts for word in _words(text))
        self._tokens = np.fromiter(tokens, np.uint32)

    def copied_share(self, texts: Sequence[str]) -> float:
        samples = [[self._ids.get(word, 0) for word in _words(text)] for text in texts]
        return copied_share(texts, samples, self._tokens, self._are_lines)

    def _are_lines(self, texts: Sequence[str]) -> np.ndarray:
        return np.array([hash(_words(text)) in self._lines for text in texts])


def _words(text: str) -> tuple[str, ...]:
    return tuple(split_words(text, punctuation_apart=True))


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
        self._owners = np.repeat(np.arange(len(samples)), list(map(len, stretches)))
        self._wanted = _HashSet(self._stretches)

    def copied_in(self, chunk: np.ndarray) -> np.ndarray:
        """The numbers of the samples that share a stretch with it."""
        shared = self._blocks.find(_hashes(chunk, self._block, self._block))
        if not len(shared):
            return shared
        reach = int(self._lengths.max()) // self._block + 1
        is_near = np.zeros(len(chunk) // self._block + 1, bool)
        is_near[(shared[:, None] + np.arange(-reach, reach + 1)).clip(0, len(is_near) - 1)] = True
        near = chunk[is_near.repeat(self._block)[: len(chunk)]]
        by_length = (_hashes(near, length) for length in self._lengths)
        stretches = np.concatenate([hashes[self._wanted.find(hashes)] for hashes in by_length])
        return self._owners[np.isin(self._stretches, stretches)]
