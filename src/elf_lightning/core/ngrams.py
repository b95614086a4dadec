"""The n-grams of many texts at once, as numbers."""

from collections.abc import Iterator, Sequence

import numpy as np


def repeated_4grams(texts: Sequence[Sequence[str]]) -> float:
    """The share of the 4-grams of these lists of words that repeat an earlier one of their text."""
    grams = [list(zip(words, words[1:], words[2:], words[3:], strict=False)) for words in texts]
    return sum(len(in_text) - len(set(in_text)) for in_text in grams) / max(1, sum(map(len, grams)))


def numbered_ngrams(texts: Sequence[Sequence[int]], longest: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For n from 1 to `longest`: a number for each n-gram, which equal ones share, and the index of its text."""
    symbols = np.concatenate([np.array(text, np.int64) for text in texts])
    owners = np.repeat(np.arange(len(texts)), list(map(len, texts)))
    grams, base = symbols, symbols.max(initial=0) + 1
    for shift in range(longest):
        if shift:
            grams = np.unique(grams[:-1] * base + symbols[shift:], return_inverse=True)[1]
        is_within_a_text = owners[: len(grams)] == owners[shift:]
        yield grams[is_within_a_text], owners[shift:][is_within_a_text]
