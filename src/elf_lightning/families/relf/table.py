"""The table E: tokens with like neighbours lie close together. All is in float64, and nothing has V² entries."""

import numpy as np
from scipy.sparse import csr_array, hstack

from elf_lightning.families.relf.bigrams import column_shares

#: Added to each column's count of neighbours.
NEIGHBOUR_FLOOR = 0.01
_SPARE_COLUMNS, _POWER_ITERATIONS = 16, 2
_NUMBERS_AT_A_TIME = 2**22


def neighbours(bigrams: csr_array) -> csr_array:
    """C, (V, 2V): each token's left and right neighbours."""
    return hstack([bigrams.T.tocsr(), bigrams], "csr")


def prior_of(bigrams: csr_array) -> np.ndarray:
    """π, each token's share of the pairs' first tokens."""
    return bigrams.sum(1) / bigrams.sum()


def token_table(bigrams: csr_array, smoothing: float, width: int, jitter: float) -> np.ndarray:
    """(V, width), with the mean 0 and the mean square 1 under the prior.

    Before that scaling, a row that lies within a tenth of `jitter` of another gets noise of that length.
    """
    rng, prior = np.random.default_rng(0), prior_of(bigrams)
    table = _main_directions(neighbours(bigrams), smoothing, width, rng)
    # Singular vectors flip and swap with the rounding of a machine. Turning them toward fixed noise undoes that.
    table = turned_toward(table, rng.standard_normal((len(table), width)), prior)
    table += _has_double(table, jitter / 10)[:, None] * rng.normal(0, jitter / width**0.5, table.shape)
    table -= prior @ table
    return table * (width / (prior @ np.square(table).sum(1))) ** 0.5


def turned_toward(table: np.ndarray, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The table under the rotation that brings its rows closest to the target's. No distance changes."""
    left, _, right = np.linalg.svd(table.T @ (weights[:, None] * target), full_matrices=False)
    return table @ left @ right


def _has_double(table: np.ndarray, distance: float) -> np.ndarray:
    half_squares = np.square(table).sum(1) / 2
    parts = np.array_split(np.arange(len(table)), 1 + len(table) ** 2 // _NUMBERS_AT_A_TIME)
    is_near = (table[part] @ table.T - half_squares > half_squares[part, None] - distance**2 / 2 for part in parts)
    return np.concatenate([near.sum(1) > 1 for near in is_near])


def _main_directions(counts: csr_array, smoothing: float, width: int, rng: np.random.Generator) -> np.ndarray:
    """G·W by a randomised SVD, where G holds the centred roots of the smoothed shares of neighbours."""
    totals, q = counts.sum(1), column_shares(counts, NEIGHBOUR_FLOOR)
    weights, scale = totals / totals.sum(), (totals + smoothing)[:, None] ** -0.5
    # √Q = scale · (excess + floor), where only `excess` differs between rows, and is sparse.
    floor, excess = np.sqrt(smoothing * q), counts.copy()
    excess.data = np.sqrt(excess.data + smoothing * q[excess.indices]) - floor[excess.indices]

    def times(x: np.ndarray) -> np.ndarray:
        roots = scale * (excess @ x + floor @ x)
        return roots - weights @ roots

    # Gᵀ·diag(weights)·y, for a centred y. The centring of G then adds nothing.
    def back(y: np.ndarray) -> np.ndarray:
        y = scale * weights[:, None] * y
        return excess.T @ y + np.outer(floor, y.sum(0))

    basis = rng.standard_normal((len(q), width + _SPARE_COLUMNS))
    for _round in range(1 + _POWER_ITERATIONS):
        basis = np.linalg.qr(back(times(basis))).Q
    projected = times(basis)
    return projected @ np.linalg.svd(np.sqrt(weights)[:, None] * projected, full_matrices=False).Vh[:width].T
