"""The schedule: α = t / (1 − t) as a function of u, such that even steps of u tell equally much about a token.

A draw is a token a and noise ε. Its state at α is α·E_a + ε, and every α has the same draws.
"""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.optimize import isotonic_regression
from scipy.sparse import csr_array
from torch import Tensor

from elf_lightning.families.relf.bigrams import column_shares

#: Added to each column's count of bigrams.
BIGRAM_FLOOR = 0.5
LEAST_ALPHA = 0.01
_BISECTIONS = 24
_NUMBERS_AT_A_TIME = 2**17  # they stay in a CPU's cache over all α
_NEGLIGIBLE = -50.0  # a lower logit would give denormal numbers, which are slow


def end_alpha(table: Tensor, prior: Tensor, tokens: Tensor, noise: Tensor, tolerance: float, cap: float) -> float:
    """The least α at which the state gives its token away, both by the posterior's entropy and by its argmax."""
    entropy, log_prior = torch.special.entr(prior).sum().item(), prior.clamp(min=1e-12).log().float()

    def is_settled(alpha: float) -> bool:
        left = errors = 0.0
        for part, likelihood in _likelihoods(table, tokens, noise):
            log_p = likelihood.at(alpha).add_(log_prior).log_softmax(1)
            left -= (log_p.exp() * log_p).sum().item()
            errors += (log_p.amax(1) > log_p.gather(1, tokens[part, None])[:, 0]).sum().item()
            if max(left, errors * entropy) > tolerance * len(tokens) * entropy:
                return False
        return True

    low, high = LEAST_ALPHA, cap
    for _ in range(_BISECTIONS):
        middle = (low * high) ** 0.5
        low, high = (low, middle) if is_settled(middle) else (middle, high)
    return high


def alpha_grid(end: float, count: int) -> np.ndarray:
    return np.append(0, np.geomspace(LEAST_ALPHA, end, count))


def gains(
    table: Tensor, prior: Tensor, bigrams: csr_array, smoothing: float, pairs: Tensor, noise: Tensor, alphas: np.ndarray
) -> np.ndarray:
    """(2, alphas) the mean log(posterior / prior) of each pair's second token, under π and given the first token."""
    q, sums = column_shares(bigrams, BIGRAM_FLOOR), torch.zeros(2, len(alphas), dtype=torch.float64)
    for part, likelihood in _likelihoods(table, pairs[:, 1], noise):
        followers = torch.from_numpy(bigrams[pairs[part, 0].numpy()].toarray() + smoothing * q)
        priors = torch.stack([prior.expand_as(followers), followers / followers.sum(1, keepdim=True)], 1).float()
        evidence = [priors @ likelihood.at(alpha).exp_()[..., None] for alpha in alphas.tolist()]
        sums -= torch.cat(evidence, 2).double().log().sum(0)
    return sums.numpy() / len(pairs)


def tabulate(alphas: np.ndarray, curves: np.ndarray, points: int) -> np.ndarray:
    """α at evenly spaced u, which is the length along the line that the two curves of gains trace."""
    rising = np.stack([isotonic_regression(_over_last(curve).clip(0, 1)).x for curve in curves])
    rising[:, 0] = 0
    lengths = np.hypot(*np.diff([_over_last(curve) for curve in rising]))
    u = np.append(0, (lengths + 1e-12).cumsum())
    return np.interp(np.linspace(0, 1, points), u / u[-1], alphas)


def _over_last(curve: np.ndarray) -> np.ndarray:
    return curve / max(curve[-1], 1e-12)  # where the token before tells all, a state gains nothing


class _Likelihood:
    """(n, V) how much likelier some draws' states are under each token than under their own, as a logarithm."""

    def __init__(self, table: Tensor, tokens: Tensor, noise: Tensor) -> None:
        rows = table[tokens]  # in float64, since α² magnifies the rounding of a small distance
        self.pull = (noise @ table.T - (noise * rows).sum(1, keepdim=True)).float()
        self.squared_distance = torch.cdist(rows, table).square().float()

    def at(self, alpha: float) -> Tensor:
        return self.pull.add(self.squared_distance, alpha=-alpha / 2).mul_(alpha).clamp_(min=_NEGLIGIBLE)


def _likelihoods(table: Tensor, tokens: Tensor, noise: Tensor) -> Iterator[tuple[slice, _Likelihood]]:
    table, size = table.double(), max(16, _NUMBERS_AT_A_TIME // len(table))
    for start in range(0, len(tokens), size):
        part = slice(start, start + size)
        yield part, _Likelihood(table, tokens[part], noise[part].double())
