"""Writing from left to right with a KV cache: by drawing, greedily, or with a beam."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from elf_lightning.core.passes import count_pass
from elf_lightning.core.watching import show_classes
from elf_lightning.families.autoregressive.network import CausalTransformer
from elf_lightning.families.common.categorical import TokenSampler, draw_classes
from elf_lightning.layers.caching import KVCache
from elf_lightning.runtime.errors import require, require_at_least, require_within


@dataclass(frozen=True)
class ARSampler(TokenSampler):
    """Left-to-right decoding.

    Args:
        beams: Above 1, search for the most likely output with this many beams. It needs a temperature of 0.
        length_penalty: The search divides an output's log-probability by its length to this power.
    """

    beams: int = 1
    length_penalty: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, beams=self.beams)
        require_within(0, 4, length_penalty=self.length_penalty)
        require(self.beams == 1 or self.temperature == 0, "A beam search draws nothing. Set the temperature to 0.")

    @property
    def cached_rows(self) -> int:
        return self.beams

    def fixed_by(self) -> str | None:
        return "a temperature of 0" if self.temperature == 0 else None


class Cursor:
    """Rows that are being written, each at its own position.

    Attributes:
        position: (B,) where each row's next token goes.
        features: (B, width) what predicts that token.
    """

    def __init__(self, network: CausalTransformer, classes: Tensor, start: Tensor) -> None:
        rows, length = classes.shape
        is_source = torch.arange(length, device=classes.device) < start[:, None]
        self.network, self.cache = network, KVCache(network.blocks, is_source)
        self.position, self.reach = start, int(start.max()) + 1
        positions = torch.arange(self.reach, device=classes.device).expand(rows, -1)
        read = self._read(network.shifted(classes)[:, : self.reach], positions)
        self.features = read[torch.arange(rows, device=classes.device), start]

    def advance(self, classes: Tensor) -> None:
        """Append one token to each row. A row that is full stays at its last position."""
        self.position = (self.position + 1).clamp(max=self.cache.length - 1)
        self.reach = min(self.reach + 1, self.cache.length)
        self.features = self._read(classes[:, None], self.position[:, None])[:, 0]

    def select(self, rows: Tensor) -> None:
        self.cache.select(rows)
        self.position, self.features = self.position[rows], self.features[rows]

    def _read(self, inputs: Tensor, positions: Tensor) -> Tensor:
        mask = torch.arange(self.reach, device=inputs.device) <= positions[..., None]
        return self.network.norm(self.cache.run(self.network.embed(inputs), positions, mask))


def write(network: CausalTransformer, classes: Tensor, start: Tensor, sampler: ARSampler, uniform: Tensor) -> Tensor:
    """Continue each row from `start` until its EOS. `classes` holds EOS from there on. Token i uses `uniform[:, i]`."""
    classes, eos = classes.clone(), network.class_of(network.special.eos)
    cursor = Cursor(network, classes, start)
    rows = torch.arange(len(classes), device=classes.device)
    is_open = torch.ones_like(rows, dtype=torch.bool)
    for step in range(classes.shape[1]):
        count_pass(rows, is_open)
        if sampler.temperature == 0:
            chosen = network.unembedding(cursor.features).argmax(-1)
        else:
            chosen = draw_classes(network.unembedding, cursor.features, sampler, uniform[:, step])
        classes[rows, cursor.position] = torch.where(is_open, chosen, classes[rows, cursor.position])
        show_classes(network, lambda: classes, rows[is_open])
        is_open &= (chosen != eos) & (cursor.position < classes.shape[1] - 1)
        left = int(is_open.sum())
        if left == 0:
            break
        if left <= 0.75 * len(rows):  # dropping rows copies the cache, so several go at once
            going = is_open.nonzero()[:, 0]
            cursor.select(going)
            rows, is_open, chosen, uniform = rows[going], is_open[going], chosen[going], uniform[going.cpu()]
        cursor.advance(chosen)
    return classes


def search(network: CausalTransformer, classes: Tensor, start: Tensor, sampler: ARSampler) -> Tensor:
    """As `write`, by beam search. A row is done once `beams` finished outputs beat its best open one."""
    device, length, beams = classes.device, classes.shape[1], sampler.beams
    eos, cursor = network.class_of(network.special.eos), Cursor(network, classes, start)
    best, finished_scores = classes.clone(), torch.full((len(classes), beams), -torch.inf, device=device)  # falling
    rows = torch.arange(len(classes), device=device)
    drafts, scores = classes[:, None], torch.zeros(len(classes), 1, device=device)  # (rows, beams, …)
    for written in range(1, length + 1):
        each, width = torch.arange(len(rows), device=device), scores.shape[1]
        count_pass(rows, width)
        position, scale = start[rows] + written - 1, written**-sampler.length_penalty
        extended = scores[..., None] + network.unembedding(cursor.features).log_softmax(-1).view(len(rows), width, -1)
        count = min(beams, extended[0].numel())
        # An output ends with EOS, or with any token where the row is full, but only if that is among the best.
        may_end = (torch.arange(network.classes, device=device) == eos) | (position == length - 1)[:, None, None]
        leading, picks = extended.flatten(1).topk(count)
        ended = (leading * scale).masked_fill(~may_end[:, 0].gather(1, picks % network.classes), -torch.inf)
        ending = picks[each, ended.argmax(1)]
        output = drafts[each, ending // network.classes]
        output[each, position] = ending % network.classes
        best[rows] = torch.where((ended.amax(1) > finished_scores[rows, 0])[:, None], output, best[rows])
        finished_scores[rows] = torch.cat([finished_scores[rows], ended], 1).topk(beams).values

        scores, picks = extended.masked_fill(may_end, -torch.inf).flatten(1).topk(count)
        going = scores[:, 0] * scale > finished_scores[rows, -1 if sampler.length_penalty else 0]  # a sum only falls
        if not going.any():
            break
        parents, chosen = picks[going] // network.classes, picks[going] % network.classes
        drafts, scores, rows = drafts[each[going, None], parents], scores[going], rows[going]
        drafts[each[: len(rows)], :, position[going]] = chosen
        show_classes(network, partial(best.index_copy, 0, rows, drafts[:, 0]), rows)
        cursor.select((each[going, None] * width + parents).flatten())
        cursor.advance(chosen.flatten())
    return best
