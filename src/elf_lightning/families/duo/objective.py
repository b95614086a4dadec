"""Duo's two corruptions, and its loss."""

from dataclasses import dataclass

import torch
from torch import Tensor

from elf_lightning.core.batch import Batch, to_device
from elf_lightning.families.common.rows import EPSILON, at, intact_share
from elf_lightning.families.duo.gaussian import intact_at, largest_normals, level_at, wrong_classes
from elf_lightning.families.duo.network import DuoNetwork

BLEND_TEMPERATURE = 0.001
#: The wrong tokens that the curriculum draws noise for. At that temperature, all but the largest few have no weight.
RIVALS = 8


@dataclass(frozen=True)
class Corrupted:
    """Rows of classes, corrupted.

    Attributes:
        embedded: (B, L, width) the network's input.
        z: (B, L) the corrupted classes.
        alpha: (B,) the share left intact, on the host.
        slope: (B,) its derivative in time, on the host.
    """

    embedded: Tensor
    z: Tensor
    alpha: Tensor
    slope: Tensor


def predict(network: DuoNetwork, embedded: Tensor, alpha: Tensor, is_source: Tensor) -> Tensor:
    return network(embedded, to_device(-alpha.log().float(), embedded.device), to_device(is_source, embedded.device))


def replace_evenly(
    network: DuoNetwork, x: Tensor, is_source: Tensor, t: Tensor, uniform: Tensor, replacement: Tensor
) -> Corrupted:
    alpha = intact_share(t)
    replaced = (uniform < 1 - alpha[:, None]) & ~is_source
    z = torch.where(to_device(replaced, x.device), to_device(replacement, x.device), x)
    return Corrupted(network.embed(z), z, alpha, torch.full_like(alpha, EPSILON - 1))


def draw_rivals(x: Tensor, classes: int, uniform: Tensor) -> tuple[Tensor, Tensor]:
    """The clean class and its strongest rivals, with their noise: each (B, L, 1 + k), from 1 + 2·RIVALS uniforms.

    This stands for a normal draw for every class, which would cost more than the network.
    """
    count = min(RIVALS, classes - 1)
    own, sizes, names = uniform[..., :1], uniform[..., 1 : 1 + count], uniform[..., 1 + RIVALS : 1 + RIVALS + count]
    noise = torch.cat([torch.special.ndtri(own.clamp(min=1e-300)), largest_normals(sizes, classes - 1)], -1)
    rivals = wrong_classes(x[..., None], to_device(names.float(), x.device), classes)
    return torch.cat([x[..., None], rivals], -1), to_device(noise.float(), x.device)


def blend_under_noise(
    network: DuoNetwork,
    x: Tensor,
    is_source: Tensor,
    t: Tensor,
    window: tuple[float, float],
    candidates: Tensor,
    noise: Tensor,
    temperature: float = BLEND_TEMPERATURE,
) -> Corrupted:
    """The curriculum: the input is a blend of the `candidates` by their noisy one-hot. A source stays exact."""
    level = level_at(t, window)
    alpha = intact_at(level, network.classes)
    slope = (window[1] - window[0]) * (intact_at(level + 0.001, network.classes) - alpha) / 0.001
    signal, spread = (to_device(y.sigmoid().sqrt().float(), x.device)[:, None, None] for y in (-level, level))
    is_clean = candidates == x[..., None]
    w = (signal * is_clean + spread * noise).masked_fill(
        to_device(is_source, x.device)[..., None] & ~is_clean, -torch.inf
    )
    z = candidates.gather(-1, w.argmax(-1, keepdim=True))[..., 0]
    return Corrupted(network.blend(candidates, (w / temperature).softmax(-1)), z, alpha, slope)


def position_losses(logits: Tensor, x: Tensor, z: Tensor, alpha: Tensor, slope: Tensor) -> Tensor:
    """−α′/(V·α) · Σ_j (r̂_j − r_j + r_j·log(r_j / r̂_j)), for (N, V) logits.

    r is a / a_z and r̂ is b / b_z, with a = V·α·onehot(x) + 1 − α and b = V·α·p + 1 − α. Both sum to V, and a has two
    values. In units of 1 − α the wrong classes have a = 1, so one sum over log b is all that spans the vocabulary.
    """
    classes = logits.shape[-1]
    ratio = classes * alpha / (1 - alpha)
    log_b = (ratio[:, None] * logits.softmax(-1)).log1p()
    log_b_x, log_b_z = log_b.gather(1, torch.stack([x, z], 1)).unbind(1)
    log_a_x, total = ratio.log1p(), classes + ratio
    log_a_z = torch.where(x == z, log_a_x, 0)
    gap = log_b_z - log_a_z
    weighted_logs = (1 + ratio) * log_a_x - ratio * log_b_x - log_b.sum(-1)  # Σ a·log(a / b)
    return -slope / (classes * alpha) * (-log_a_z).exp() * (total * ((-gap).expm1() + gap) + weighted_logs)


def duo_loss(network: DuoNetwork, batch: Batch, x: Tensor, corrupted: Corrupted) -> Tensor:
    """Summed over the positions in the loss."""
    features = at(predict(network, corrupted.embedded, corrupted.alpha, batch.is_source), batch.in_loss)
    rows = batch.in_loss.nonzero()[:, 0]
    by_position = [at(y, batch.in_loss) for y in (x, corrupted.z)]
    by_position += [to_device(y[rows].float(), x.device) for y in (corrupted.alpha, corrupted.slope)]
    return network.unembedding.chunked_loss(features, position_losses, lambda part: [y[part] for y in by_position])
