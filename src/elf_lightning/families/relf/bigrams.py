"""How often one token follows another, as a sparse matrix."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from elf_lightning.data.rows import Rows

_TOKENS_AT_A_TIME = 2**22
_HELD_OUT_EVERY = 20
_SMOOTHINGS = 2 ** np.arange(-2, 17, 0.5)


def count_bigrams(rows: Rows, token_ids: np.ndarray, tokens: int) -> tuple[csr_array, csr_array]:
    """n[a, b] by class, in rows from all over the data that have about `tokens` together.

    The second matrix counts every twentieth of those rows, and the first the others.
    """
    index = np.linspace(0, len(rows) - 1, min(len(rows), 1 + tokens * len(rows) // rows.tokens)).astype(np.int64)
    is_held_out, empty = np.arange(len(index)) % _HELD_OUT_EVERY == 0, csr_array((len(token_ids), len(token_ids)))
    most, held_out = (sum(_in_parts(rows, index[side], token_ids), empty) for side in (~is_held_out, is_held_out))
    return most, held_out


def _in_parts(rows: Rows, index: np.ndarray, token_ids: np.ndarray) -> Iterator[csr_array]:
    """Only targets count. An EOS stands before each, as in the authors' rows."""
    size = max(1, _TOKENS_AT_A_TIME // rows.layout.length)
    for start in range(0, len(index), size):
        targets = [rows.layout.cut(*rows[i])[1] for i in index[start : start + size]]
        before = [np.append(rows.special.eos, target)[:-1] for target in targets]
        pairs = np.stack([np.concatenate(before), np.concatenate(targets)])
        pairs = pairs[:, np.isin(pairs, token_ids).all(0)]  # a student's data may have tokens that it lacks
        first, second = token_ids.searchsorted(pairs)
        yield bigram_matrix(first, second, len(token_ids))


def bigram_matrix(first: np.ndarray, second: np.ndarray, classes: int) -> csr_array:
    return csr_array((np.ones(len(first)), (first.astype(np.int32), second.astype(np.int32))), (classes, classes))


def column_shares(counts: csr_array, floor: float) -> np.ndarray:
    """q, toward which each row is smoothed: (counts[a] + τ·q) / (Σ counts[a] + τ)."""
    sums = counts.sum(0) + floor
    return sums / sums.sum()


def best_smoothing(counts: csr_array, held_out: csr_array, floor: float) -> float:
    """The τ under which the held-out counts are likeliest."""
    rows, columns = (held := held_out.tocoo()).coords
    seen, totals, q = counts[rows, columns], counts.sum(1)[rows], column_shares(counts, floor)[columns]
    return float(max(_SMOOTHINGS, key=lambda tau: held.data @ np.log((seen + tau * q) / (totals + tau))))
