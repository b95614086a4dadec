"""MAUVE (Pillutla et al., 2021): how alike two sets of texts are, by how they share the clusters of their features."""

from statistics import fmean, stdev

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from elf_lightning.evaluation.metrics.scores import MAUVE_SCALING

SEEDS = 5
_TEXTS_PER_CLUSTER, _EXPLAINED_VARIANCE, _RESTARTS, _ITERATIONS, _MIXTURES = 10, 0.9, 5, 500, 25
#: Unit vectors that lie closer are the same text, which was only rounded differently in another batch.
_SAME_TEXT = 1e-4


def mauve(real: np.ndarray, samples: np.ndarray) -> tuple[float, float]:
    """From one row of features for each text: 1 where the two sets are alike, and near 0 where they are apart.

    Returns the mean and the standard deviation over the seeds of the clustering.
    """
    features = F.normalize(torch.from_numpy(np.concatenate([real, samples])).double())
    points, point_of_text = _distinct(features)
    counts = point_of_text.bincount().double()
    points = _principal_components(points, counts)
    clusters = min(len(points), max(2, round(min(len(real), len(samples)) / _TEXTS_PER_CLUSTER)))
    values = []
    for seed in range(SEEDS):
        rng = np.random.default_rng(seed)
        restarts = [_k_means(points, counts, clusters, rng) for _ in range(_RESTARTS)]
        _, labels = min(restarts, key=lambda restart: restart[0])
        sides = labels[point_of_text].split([len(real), len(samples)])
        p, q = (side.bincount(minlength=clusters).double() / len(side) for side in sides)
        values.append(area_under_divergence_curve(p, q))
    return fmean(values), stdev(values)


def area_under_divergence_curve(p: Tensor, q: Tensor) -> float:
    """The curve is (exp(−c KL(q‖r)), exp(−c KL(p‖r))) for the mixtures r = λp + (1 − λ)q, from (1, 0) to (0, 1)."""
    mixtures = torch.lerp(q, p, torch.linspace(0, 1, _MIXTURES, dtype=p.dtype).clamp(1e-6, 1 - 1e-6)[:, None])
    x, y = (torch.exp(-MAUVE_SCALING * (h.xlogy(h) - h.xlogy(mixtures)).sum(1)) for h in (q, p))
    one, zero = x.new_ones(1), x.new_zeros(1)
    return -torch.trapezoid(torch.cat([zero, y, one]), torch.cat([one, x, zero])).item()


def _distinct(features: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct rows, in an order that does not depend on the given one, and the place of each row among them."""
    direction = torch.from_numpy(np.random.default_rng(0).normal(size=features.shape[1]))
    order = (features @ direction).argsort()
    is_new = F.pad(features[order].diff(dim=0).norm(dim=1) > _SAME_TEXT, (1, 0), value=True)
    return features[order[is_new]], (is_new.cumsum(0) - 1)[order.argsort()]


def _principal_components(points: Tensor, counts: Tensor) -> Tensor:
    centred = points - counts @ points / counts.sum()
    _, singular_values, directions = torch.linalg.svd(centred * counts.sqrt()[:, None], full_matrices=False)
    explained = singular_values.square().cumsum(0)
    return centred @ directions[: int((explained < _EXPLAINED_VARIANCE * explained[-1]).sum()) + 1].T


def _k_means(points: Tensor, counts: Tensor, clusters: int, rng: np.random.Generator) -> tuple[float, Tensor]:
    """Lloyd's algorithm from random texts. Returns the summed squared distances, and each point's cluster."""
    centres = points[rng.choice(len(points), clusters, replace=False, p=(counts / counts.sum()).numpy())]
    weighted, previous = points * counts[:, None], None
    for _ in range(_ITERATIONS):
        distances, labels = torch.cdist(points, centres).min(1)
        if previous is not None and torch.equal(labels, previous):
            break
        sizes, previous = labels.bincount(counts, clusters)[:, None], labels
        centres = torch.where(sizes > 0, torch.zeros_like(centres).index_add(0, labels, weighted) / sizes, centres)
    return (counts @ distances.square()).item(), labels
