"""Choosing among several outputs for one input, by minimum Bayes risk."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

_ORDERS, _BETA = 6, 2


def consensus(candidates: Sequence[str]) -> int:
    """The index of the text with the highest mean chrF against the others. The first one wins a tie."""
    scores = pairwise_chrf(candidates)
    np.fill_diagonal(scores, 0)
    # Rounded, so that the order of a sum breaks no tie. An empty text loses even where no two texts share anything.
    agreement = np.where([bool(text.strip()) for text in candidates], scores.sum(1).round(9), -1)
    return int(agreement.argmax())


def pairwise_chrf(texts: Sequence[str]) -> np.ndarray:
    """sacrebleu's sentence chrF of text i against text j as its reference, for all pairs at once."""
    letters = ["".join(text.split()) for text in texts]
    precision, orders = np.zeros((2, len(texts), len(texts)))
    for order in range(1, _ORDERS + 1):
        # The second "the" of a text is a column of its own, so a product of rows counts the clipped matches.
        columns: dict[tuple[str, int], int] = {}
        rows = []
        for own in letters:
            counts = Counter(own[i : i + order] for i in range(len(own) - order + 1))
            rows.append([columns.setdefault((gram, k), len(columns)) for gram, n in counts.items() for k in range(n)])
        holds = np.zeros((len(texts), len(columns)), np.float32)
        for row, held in zip(holds, rows, strict=True):
            row[held] = 1
        sizes = np.array([len(held) for held in rows])
        precision += holds @ holds.T / np.maximum(sizes, 1)[:, None]
        orders += np.outer(sizes, sizes) > 0
    precision /= np.maximum(orders, 1)
    recall = precision.T
    return 100 * (1 + _BETA**2) * precision * recall / np.maximum(_BETA**2 * precision + recall, 1e-16)
