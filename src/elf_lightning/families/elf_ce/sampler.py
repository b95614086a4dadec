"""ELF-CE's sampler: every pass puts fresh noise on the prediction of the pass before."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from elf_lightning.core.batch import Batch, rows_where, to_device
from elf_lightning.core.passes import count_pass
from elf_lightning.core.sampling import BaseSampler, Extras
from elf_lightning.core.watching import show_step
from elf_lightning.families.common.rows import at
from elf_lightning.families.common.token_flow import expected_embedding, require_finite
from elf_lightning.families.elf_ce.network import LIKELIEST, Context, ELFCENetwork
from elf_lightning.families.elf_ce.objective import packed_noise
from elf_lightning.families.elf_ce.room import Room, first_free
from elf_lightning.flow.path import NOISE_SCALE
from elf_lightning.layers.attention import Memory
from elf_lightning.runtime.errors import require, require_at_least, require_positive, require_within

_NEARBY = range(2, 7)


@dataclass(frozen=True)
class ELFCESampler(BaseSampler):
    """Re-noising.

    Args:
        steps: Network passes, at even times from 0 to `end_time`.
        end_time: The time of the last pass. By then the tokens are settled.
        temperature: Divides the logits of the prediction that the next pass gets.
        noise_scale: The size of the noise, as a share of that in training.
        eos_penalty: Lowers the logit of EOS, which the fill makes too likely.
        repeat_penalty: Where two neighbours predict the same token, lowers its logit for the less certain of them.
        nearby_penalty: Lowers a token's logit by this times its probability at each other nearby position that is surer
            of it.
        self_cond_scale: Multiplies the prediction that the next pass gets beside its state.
        shortlist: After the first pass, a row chooses among this many tokens, the likeliest in that pass. That saves
            most of the head's work. At 0 it chooses among all.
        missing_bonus: Raises the logit of a shortlisted token that the first pass expected somewhere in the row, as far
            as no other position has it now.
        cooling: The first pass has this many times the temperature, which then falls evenly to the last.
    """

    steps: int = 32
    end_time: float = 0.5
    temperature: float = 0.8
    noise_scale: float = 1.0
    eos_penalty: float = 0.0
    repeat_penalty: float = 0.0
    nearby_penalty: float = 0.0
    self_cond_scale: float = 1.0
    shortlist: int = 0
    missing_bonus: float = 0.0
    cooling: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, steps=self.steps)
        require_at_least(0, shortlist=self.shortlist)
        require_within(0, 1, end_time=self.end_time)
        require_positive(temperature=self.temperature, cooling=self.cooling)
        require_within(0, 100, noise_scale=self.noise_scale, self_cond_scale=self.self_cond_scale)
        require_within(0, 100, repeat_penalty=self.repeat_penalty, nearby_penalty=self.nearby_penalty)
        require_within(-100, 100, eos_penalty=self.eos_penalty, missing_bonus=self.missing_bonus)
        require(
            self.shortlist or not self.missing_bonus, "A missing_bonus needs a shortlist. Set both to 0, or neither."
        )

    def fixed_by(self) -> str | None:
        return "a noise_scale of 0" if self.noise_scale == 0 else None

    def adjusted(self, log_p: Tensor, classes: Tensor, eos: Tensor, is_adjacent: Tensor) -> Tensor:
        """(N, k) logits with the penalties for EOS and repeats. `is_adjacent` says which N − 1 pairs are."""
        log_p = log_p - self.eos_penalty * (classes == eos)
        best, place = log_p.max(1, keepdim=True)
        first = classes.gather(1, place)
        repeats, is_surer = is_adjacent[:, None] & (first[:-1] == first[1:]) & (first[1:] != eos), best[:-1] > best[1:]
        yields = F.pad(repeats & is_surer, (0, 0, 1, 0)) | F.pad(repeats & ~is_surer, (0, 0, 0, 1))
        return log_p - self.repeat_penalty * (yields & (classes == first))

    def apart(self, logits: Tensor, classes: Tensor, eos: Tensor, rows: Tensor) -> Tensor:
        """(N, k) logits with the `nearby_penalty`. Positions choose at the same time, so several may take one word."""
        p, rivals = logits.softmax(-1) * (classes != eos), torch.zeros_like(logits)
        for distance in _NEARBY if self.nearby_penalty else ():
            early, late = slice(-distance), slice(distance, None)
            is_same = (classes[early, :, None] == classes[late, None]) & (rows[early] == rows[late])[:, None, None]
            for here, there in (early, (is_same * p[late, None]).sum(2)), (late, (is_same * p[early, :, None]).sum(1)):
                rivals[here] += there * (there > p[here])
        return logits - self.nearby_penalty * rivals

    def temperature_at(self, step: int) -> float:
        return self.temperature * (self.cooling + (1 - self.cooling) * step / max(1, self.steps - 1))

    def state(self, x: Tensor, noise: Tensor, t: float) -> Tensor:
        return torch.lerp(NOISE_SCALE * self.noise_scale * noise, x, t)


class Shortlist:
    """As `network.likeliest`. The first call picks each row's `size` classes, and later calls look only at those.

    The first pass sees only noise, so it knows which words a row needs, but not where. Later ones settle the places,
    and drop words on the way. `missing_bonus` brings those back.
    """

    def __init__(self, network: ELFCENetwork, context: Context, size: int, missing_bonus: float) -> None:
        self.network, self.context, self.size = network, context, min(size, len(network.table))
        self.missing_bonus = missing_bonus
        self.classes: Tensor | None = None

    def __call__(self, features: Tensor) -> tuple[Tensor, Tensor]:
        head, (_, positions, rows, visible) = self.network.unembedding, self.context
        if self.classes is None:
            counts = features.new_zeros(len(visible), head.out_features)
            best = self.network.likeliest(features, lambda p, part: counts.index_add_(0, rows[part], p))
            self.expected, self.classes = counts.index_fill_(1, self.network.eos_class[None], torch.inf).topk(self.size)
            self.expected[:, 0] = 0  # EOS is never missing
            self.weight, self.bias = head.weight[self.classes].mT, head.bias[self.classes][:, None]
            return best
        logits = positions.from_rows(torch.baddbmm(self.bias, positions.to_rows(features), self.weight))
        if self.missing_bonus:
            p = logits.softmax(-1)
            missing = (self.expected - positions.to_rows(p).sum(1))[rows] + p
            logits = logits + self.missing_bonus * missing.clamp(0, 1)
        log_p, places = logits.log_softmax(-1).topk(min(LIKELIEST, self.size))
        return log_p, self.classes[rows[:, None], places]


@dataclass(frozen=True)
class Writer:
    """Samples the targets of some rows.

    Attributes:
        source: (B, ≤ L, D) the embeddings of what is given.
        draft: (B, L, D) the embeddings of a text to rewrite.
    """

    network: ELFCENetwork
    given: Batch
    sampler: ELFCESampler
    rngs: Sequence[np.random.Generator]
    extras: Extras
    source: Tensor
    draft: Tensor | None = None

    def write(self, room: Room) -> Tensor:
        """The (B, L) tokens. An output that fills its room is drawn again with twice as much."""
        network, given, eos = self.network, self.given, self.network.special.eos
        is_source, size = given.is_source, room.size(given.is_source)
        encoded, row_of_source = (
            network.encode(self.source, is_source[:, : self.source.shape[1]]),
            is_source.nonzero()[:, 0],
        )
        tokens = given.tokens.masked_fill(~is_source, eos)
        is_open = ~is_source.all(1)
        while is_open.any():
            is_target = first_free(is_source, size) & is_open[:, None]
            sources = encoded[to_device(rows_where(is_open[row_of_source]), network.device)]
            context = network.context(sources, is_source[is_open], is_target[is_open])
            for classes in self._passes(context, is_target):
                show_step(partial(self._filled, tokens, is_target, classes), is_open)
            tokens = self._filled(tokens, is_target, classes)
            is_open &= ~(is_target & (tokens == eos)).any(1) & (size < (~is_source).sum(1))
            size = 2 * size
        return to_device(tokens, network.device)

    def _filled(self, tokens: Tensor, is_target: Tensor, classes: Tensor) -> Tensor:
        return tokens.masked_scatter(is_target, self.network.token_ids[classes].cpu())

    def _passes(self, context: Context, is_target: Tensor) -> Iterator[Tensor]:
        """(N,) the likeliest classes after each pass."""
        network, sampler, extras, rows = self.network, self.sampler, self.extras, rows_where(is_target.any(1))
        assert isinstance(context.source, Memory)
        context = context._replace(source=network.blocks.read(context.source))
        is_adjacent = to_device(F.pad(is_target[:, 1:], (0, 1))[is_target][:-1], network.device)
        c = network.table.new_zeros(len(context.rows), network.embedding_width)
        x = c if self.draft is None else at(self.draft, is_target)
        # A text is settled early on the path, so the root spreads the strengths over the times that change it.
        start = 0.0 if extras.strength is None else sampler.end_time * (1 - extras.strength**0.5)
        shortlist = Shortlist(network, context, sampler.shortlist, sampler.missing_bonus)
        likeliest = shortlist if sampler.shortlist else network.likeliest
        for number, t in enumerate(np.linspace(start, sampler.end_time, sampler.steps).tolist()):
            noise = packed_noise(self.rngs, is_target, network)
            if extras.noise is not None and not number:
                noise = at(extras.noise.to(noise), is_target)
            count_pass(rows)
            features = network(c.new_full((len(rows),), t), sampler.state(x, noise, t), c, context)
            log_p, classes = likeliest(features)
            logits = sampler.adjusted(log_p, classes, network.eos_class, is_adjacent)
            logits = sampler.apart(logits, classes, network.eos_class, context.rows)
            x = expected_embedding(network.table, logits / sampler.temperature_at(number), classes)
            c = sampler.self_cond_scale * x
            yield classes.gather(1, logits.argmax(1, keepdim=True))[:, 0]
        require_finite(c)
