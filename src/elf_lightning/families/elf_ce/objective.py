"""ELF-CE's loss: the cross-entropy of the tokens, at a random time on ELF's path."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from elf_lightning.core.batch import Batch, rows_where, to_device
from elf_lightning.core.randomness import normal_rows, spread_evenly
from elf_lightning.families.common.rows import at, predicted, training_rngs
from elf_lightning.families.common.token_flow import expected_embedding
from elf_lightning.families.elf_ce.network import ELFCENetwork
from elf_lightning.families.elf_ce.room import Room, first_free
from elf_lightning.flow.path import NOISE_SCALE, TIME_MEAN, TIME_STD, logit_normal
from elf_lightning.runtime.errors import require_at_least, require_within

#: The fill is easy to learn, so only every third position of it gets logits.
_FILL_STRIDE = 3


@dataclass(frozen=True)
class TokenObjective:
    """The settings of ELF-CE's loss.

    Args:
        self_cond_share: Share of the rows that also get the network's own prediction, from a pass without gradient.
        time_mean: Mean of the time's logit. A lower one means more noise.
        time_std: Its standard deviation.
    """

    self_cond_share: float = 0.4
    time_mean: float = TIME_MEAN
    time_std: float = TIME_STD

    def __post_init__(self) -> None:
        require_within(0, 1, self_cond_share=self.self_cond_share)
        require_within(-20, 20, time_mean=self.time_mean)
        require_at_least(0, time_std=self.time_std)

    def loss(self, network: ELFCENetwork, batch: Batch, x: Tensor, room: Room, seed: int) -> tuple[Tensor, Tensor]:
        """The sum and the number of positions. `x` holds the embeddings of the rows, up to the longest one's end."""
        device, rngs, is_source = network.device, training_rngs(batch, seed), batch.is_source
        t = to_device(
            torch.tensor([logit_normal(rng, 1, self.time_mean, self.time_std)[0] for rng in rngs]).float(), device
        )
        is_target = first_free(is_source, _training_room(batch, room, rngs))
        encoded = network.encode(x, is_source[:, : x.shape[1]])
        context = network.context(encoded, is_source, is_target)

        is_written = batch.is_valid[is_target]
        clean = network.table.index_select(0, network.eos_class.expand(len(is_written)))
        written = at(x, (is_target & batch.is_valid)[:, : x.shape[1]])
        clean.index_copy_(0, to_device(rows_where(is_written), device), written)
        z = torch.lerp(NOISE_SCALE * packed_noise(rngs, is_target, network), clean, t[context.rows, None])

        c, is_chosen = torch.zeros_like(z), spread_evenly(batch.slot, self.self_cond_share)[0]
        if (is_target & is_chosen[:, None]).any():
            with torch.no_grad():
                sources, targets = (
                    to_device(rows_where(is_chosen[y.nonzero()[:, 0]]), device) for y in (is_source, is_target)
                )
                of_chosen = network.context(encoded[sources], is_source[is_chosen], is_target[is_chosen])
                features = network(t[to_device(rows_where(is_chosen), device)], z[targets], c[targets], of_chosen)
                c[targets] = expected_embedding(network.table, *network.likeliest(features))

        beyond_end = torch.cumsum(~batch.is_valid, 1)[is_target]
        counted = rows_where(is_written | (beyond_end % _FILL_STRIDE == 1))
        tokens = batch.tokens.masked_fill(~batch.is_valid, network.special.eos)[is_target][counted]
        features = network(t, z, c, context).index_select(0, to_device(counted, device))
        weights = torch.ones(len(counted), device=device)
        return network.unembedding.loss(features, to_device(tokens, device), weights), weights.sum()


def packed_noise(rngs: Sequence[np.random.Generator], where: Tensor, network: ELFCENetwork) -> Tensor:
    """(N, D) standard normal noise for the positions `where`. Each row's is its generator's alone."""
    sizes = zip(rngs, where.sum(1).tolist(), strict=True)
    width, device = network.embedding_width, network.device
    return torch.cat([normal_rows([rng] * bool(size), (size, width), device).flatten(0, 1) for rng, size in sizes])


def _training_room(batch: Batch, room: Room, rngs: Sequence[np.random.Generator]) -> Tensor:
    """A target that outgrows its first room gets any of those that sampling would try, up to the one that it fits.

    So the network learns both to fill a room that is too small, and to go on in a larger one.
    """
    size = room.size(batch.is_source)
    doublings = (predicted(batch).sum(1) / size).clamp(min=1).log2().ceil().long().tolist()
    return size * 2 ** torch.tensor([rng.integers(most + 1) for rng, most in zip(rngs, doublings, strict=True)])
