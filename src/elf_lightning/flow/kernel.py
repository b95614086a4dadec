"""The squared maximum mean discrepancy of two sets of features, under a Gaussian kernel."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from elf_lightning.core.batch import rows_where, to_device
from elf_lightning.layers.chunked import chunks
from elf_lightning.layers.linear import linear


class _Features(NamedTuple):
    """(N, H) `values`, and on the host their (N,) `owners`. Two of one owner are no pair."""

    values: Tensor
    owners: Tensor | None = None


def squared_mmd(generated: Tensor, real: Tensor, is_source: Tensor, bandwidth: float) -> Tensor:
    """mean k(X, X) + mean k(Y, Y) − 2·mean k(X, Y) of one group, over the positions outside the source.

    Args:
        generated: (G, L, H) the features Y.
        real: The features X: of G rows of text, or (1, L, H) of the one pair whose source all the samples share.
        is_source: (G, L), on the host.
    """
    places = rows_where(~is_source.flatten())
    x = real.flatten(0, 1)[to_device(rows_where(~is_source[: len(real)].flatten()), real.device)]
    y = generated.flatten(0, 1)[to_device(places, generated.device)]
    centre = x.detach().mean(0)  # distances come from products, which lose digits far from the origin
    x, y = (x - centre) / bandwidth, (y - centre) / bandwidth
    is_one_pair = len(real) < len(generated)
    of_x = _Features(x, None if is_one_pair else places)
    of_y = _Features(y, places // is_source.shape[1] if is_one_pair else places)
    return _mean_kernel(of_x, x) + _mean_kernel(of_y, y) - 2 * _mean_kernel(_Features(y), x)


def _mean_kernel(left: _Features, right: Tensor) -> Tensor:
    """A few rows of the kernel at a time. The backward pass computes them again, so that none is kept."""
    values, pairs, owners = left.values, len(left.values) * len(right), None
    if left.owners is not None:
        pairs -= int(left.owners.bincount().square().sum())
        owners = to_device(left.owners, right.device)
    offsets = right.square().sum(1) / -2

    def summed(part: slice) -> Tensor:
        kernel = (linear(values[part], right, offsets) - values[part].square().sum(1, keepdim=True) / 2).exp()
        return (kernel if owners is None else kernel.masked_fill(owners[part, None] == owners, 0)).sum()

    parts = chunks(len(values), len(right), right.device)
    sums = [checkpoint(summed, part, use_reentrant=False, preserve_rng_state=False) for part in parts]
    return torch.stack(sums).sum() / pairs
