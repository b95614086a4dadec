"""Muon's orthogonalisation: five steps of X ← (a + b·A + c·A²)·X, with A = X·Xᵀ."""

import torch
from torch import Tensor

from elf_lightning.networks.linear import linear

_A, _B, _C = 3.4445, -4.7750, 2.0315


def orthogonalise(matrices: Tensor) -> Tensor:
    """(K, rows, columns), each matrix on its own."""
    if not matrices.is_cpu:
        return _iterate(matrices)
    # One at a time on a CPU, where a matrix stays in the cache and batching saves no launches.
    return torch.stack([_iterate(matrix) for matrix in matrices]) if len(matrices) else matrices


def _product(left: Tensor, right: Tensor) -> Tensor:
    return linear(left, right.T) if left.dim() == 2 else left @ right


def _polynomial(gram: Tensor) -> Tensor:
    result = _product(gram, gram).mul_(_C).add_(gram, alpha=_B)
    result.diagonal(dim1=-2, dim2=-1).add_(_A)
    return result


def _iterate(u: Tensor) -> Tensor:
    tall = u.shape[-2] > u.shape[-1]
    x = (u.mT if tall else u).contiguous() / (torch.linalg.matrix_norm(u, keepdim=True) + 1e-8)
    # Each step multiplies X by a polynomial of A, so a long matrix can take several steps on the small A alone.
    # Rounding errors in A grow twelvefold per step, which is why A is formed afresh after two.
    for steps in (2, 3) if x.shape[-1] >= 2 * x.shape[-2] else (1, 1, 1, 1, 1):
        gram = _product(x, x.mT)
        factor = total = _polynomial(gram)
        for _ in range(steps - 1):
            gram = _product(_product(factor, gram), factor)
            factor = _polynomial(gram)
            total = _product(factor, total)
        x = _product(total, x)
    return x.mT if tall else x
