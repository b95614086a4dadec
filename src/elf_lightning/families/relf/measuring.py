"""From the training rows to a network's table, prior and schedule."""

import numpy as np
import torch
from scipy.sparse import csr_array

from elf_lightning.data.rows import Rows
from elf_lightning.families.relf.bigrams import best_smoothing, count_bigrams
from elf_lightning.families.relf.network import ReLFNetwork
from elf_lightning.families.relf.schedule import BIGRAM_FLOOR, alpha_grid, end_alpha, gains, tabulate
from elf_lightning.families.relf.table import NEIGHBOUR_FLOOR, neighbours, prior_of, token_table, turned_toward

# The authors' values of these are not known.
_TOLERANCE, _MOST_ALPHA, _ALPHAS = 0.001, 1000.0, 64
_END_DRAWS, _GAIN_DRAWS = 2048, 1024


def measure(network: ReLFNetwork, rows: Rows, tokens: int, jitter: float) -> None:
    """From about `tokens` of the rows. A trained network keeps what it has, and gets rows for tokens new to it."""
    most, held_out = count_bigrams(rows, network.token_ids.cpu().numpy(), tokens)
    bigrams, known_prior = most + held_out, network.prior.cpu().numpy()
    prior = prior_of(bigrams)
    if not prior[known_prior == 0].any():
        return
    smoothing = best_smoothing(neighbours(most), neighbours(held_out), NEIGHBOUR_FLOOR)
    table = token_table(bigrams, smoothing, network.table.shape[1], jitter)
    if known_prior.any():
        known_table = network.table.cpu().numpy()
        table = turned_toward(table, known_table, np.minimum(prior, known_prior))
        table = np.where(((known_prior == 0) & (prior > 0))[:, None], table, known_table)
        prior = np.where(known_prior > 0, known_prior, prior)
    else:
        network.schedule.copy_(torch.from_numpy(_schedule(table, prior, most, held_out, len(network.schedule))))
    network.table.copy_(torch.from_numpy(table))
    network.prior.copy_(torch.from_numpy(prior))


def _schedule(table: np.ndarray, prior: np.ndarray, most: csr_array, held_out: csr_array, points: int) -> np.ndarray:
    rng, held = np.random.default_rng(0), held_out.tocoo()
    tokens = rng.choice(len(prior), _END_DRAWS, p=prior)
    pairs = np.stack(held.coords, 1)[rng.choice(held.nnz, _GAIN_DRAWS, p=held.data / held.sum())].astype(np.int64)
    noise = torch.from_numpy(rng.standard_normal((_END_DRAWS, table.shape[1])))
    known = torch.from_numpy(table), torch.from_numpy(prior)
    alphas = alpha_grid(end_alpha(*known, torch.from_numpy(tokens), noise, _TOLERANCE, _MOST_ALPHA), _ALPHAS)
    smoothing = best_smoothing(most, held_out, BIGRAM_FLOOR)
    curves = gains(*known, most, smoothing, torch.from_numpy(pairs), noise[:_GAIN_DRAWS], alphas)
    return tabulate(alphas, curves, points)
