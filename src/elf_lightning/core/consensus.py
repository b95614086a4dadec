"""Choosing among several outputs for one input, by minimum Bayes risk."""

from collections.abc import Sequence

import numpy as np

from elf_lightning.core.ngrams import numbered_ngrams

_ORDERS, _BETA = 6, 2
_COLUMNS_AT_A_TIME = 8192


def consensus(candidates: Sequence[str]) -> int:
    """The index of the text with the highest mean chrF against the others. The first one wins a tie."""
    scores = pairwise_chrf(candidates)
    np.fill_diagonal(scores, 0)
    # Rounded, so that the order of a sum breaks no tie. An empty text loses even where no two texts share anything.
    agreement = np.where([bool(text.strip()) for text in candidates], scores.sum(1).round(9), -1)
    return int(agreement.argmax())


def pairwise_chrf(texts: Sequence[str]) -> np.ndarray:
    """sacrebleu's sentence chrF of text i against text j as its reference, for all pairs at once.

    sacrebleu itself goes pair by pair. For 64 texts of 25 words it took 1.4 s, against 0.007 s here. For 1,024 texts of
    750 words its 11 ms a pair come to three hours, against 19 s.
    """
    letters = [list(map(ord, "".join(text.split()))) for text in texts]
    precision, orders = np.zeros((2, len(texts), len(texts)))
    for grams, owners in numbered_ngrams(letters, _ORDERS):
        sizes = np.bincount(owners, minlength=len(texts))
        matches = _clipped_matches(grams, owners, len(texts))
        np.fill_diagonal(matches, sizes)
        precision += matches / np.maximum(sizes, 1)[:, None]
        orders += np.outer(sizes, sizes) > 0
    precision /= np.maximum(orders, 1)
    recall = precision.T
    return 100 * (1 + _BETA**2) * precision * recall / np.maximum(_BETA**2 * precision + recall, 1e-16)


def _clipped_matches(grams: np.ndarray, owners: np.ndarray, texts: int) -> np.ndarray:
    """How many n-grams each two different texts have in common."""
    keys = np.sort(grams * texts + owners)
    # The second "the" of a text is a column of its own, so a product of rows counts the clipped matches.
    occurrence = np.arange(len(keys)) - keys.searchsorted(keys)
    _, columns, holders = np.unique(keys // texts * len(keys) + occurrence, return_inverse=True, return_counts=True)
    is_shared = holders[columns] > 1
    rows, columns = keys[is_shared] % texts, (np.cumsum(holders > 1) - 1)[columns[is_shared]]
    matches, blocks = np.zeros((texts, texts)), columns // _COLUMNS_AT_A_TIME
    for block in np.unique(blocks):
        block_rows, block_columns = rows[blocks == block], columns[blocks == block] % _COLUMNS_AT_A_TIME
        holds = np.zeros((texts, block_columns.max() + 1), np.float32)
        holds[block_rows, block_columns] = 1
        matches += holds @ holds.T
    return matches
