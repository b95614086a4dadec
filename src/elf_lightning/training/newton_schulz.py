"""Muon's orthogonalisation: five steps of X ← (a + b·A + c·A²)·X, with A = X·Xᵀ."""

import torch
from torch import Tensor

from elf_lightning.layers.linear import linear

_A, _B, _C = 3.4445, -4.7750, 2.0315
_BAND = 128  # rows of a symmetric product that a CPU computes at a time


def orthogonalise(matrices: Tensor) -> Tensor:
    """(K, rows, columns), each matrix on its own."""
    if not matrices.is_cpu:
        return _iterate(matrices)
    # One at a time on a CPU, where a matrix stays in the cache and batching saves no launches.
    return torch.stack([_iterate(matrix) for matrix in matrices]) if len(matrices) else matrices


def _product(left: Tensor, right: Tensor) -> Tensor:
    return linear(left, right.T) if left.dim() == 2 else left @ right


def _symmetric(left: Tensor, right: Tensor) -> Tensor:
    """left·rightᵀ, where that is symmetric: X·Xᵀ, or two polynomials of one A. A CPU computes one triangle of it."""
    if left.dim() > 2 or len(left) <= 2 * _BAND:
        return _product(left, right.mT)
    result = left.new_empty(len(left), len(left))
    for start in range(0, len(left), _BAND):
        band = slice(start, start + _BAND)
        lower = linear(left[start:], right[band])
        result[band, start:], result[start:, band] = lower.T, lower
    return result


def _polynomial(gram: Tensor) -> Tensor:
    if gram.dim() > 2:
        result = torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C)
    else:
        result = _symmetric(gram, gram).mul_(_C).add_(gram, alpha=_B)
    result.diagonal(dim1=-2, dim2=-1).add_(_A)
    return result


def _iterate(u: Tensor) -> Tensor:
    tall = u.shape[-2] > u.shape[-1]
    x = (u.mT if tall else u).contiguous() / (torch.linalg.matrix_norm(u, keepdim=True) + 1e-8)
    # Each step multiplies X by a polynomial of A, so a long matrix can take several steps on the small A alone.
    # Rounding errors in A grow twelvefold per step, which is why A is formed afresh after two.
    for steps in (2, 3) if x.shape[-1] >= 2 * x.shape[-2] else (1, 1, 1, 1, 1):
        gram = _symmetric(x, x)
        factor = total = _polynomial(gram)
        for _ in range(steps - 1):
            gram = _symmetric(_symmetric(factor, gram), factor)
            factor = _polynomial(gram)
            total = _symmetric(factor, total)
        x = _product(total, x)
    return x.mT if tall else x
