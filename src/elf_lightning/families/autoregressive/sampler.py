"""Writing from left to right with a KV cache: by drawing, greedily, or with a beam."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from elf_lightning.core.batch import to_device
from elf_lightning.families.autoregressive.network import CausalTransformer
from elf_lightning.families.common.categorical import TokenSampler, draw_classes, most_likely
from elf_lightning.families.common.open_rows import OpenRows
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
    """Rows that are being written, each at its own position and with up to `beams` drafts.

    A row's drafts share its cache. Each new token takes the next free slot, and a draft sees only the slots of its own
    tokens. So a draft takes over from another by its mask alone, and no keys are copied.

    Attributes:
        position: (B, 1) where each row's next token goes.
        features: (B, drafts, width) what predicts that token.
        room: The most tokens that any row can take.
    """

    def __init__(self, network: CausalTransformer, classes: Tensor, start: Tensor, beams: int = 1) -> None:
        """`start` is on the host."""
        device, length = classes.device, classes.shape[1]
        self.network, self.beams, self.last = network, beams, length - 1
        self.room, self._used_slots = length - int(start.min()), start.numpy() + 1
        is_source, is_next = torch.arange(length) < start[:, None], torch.arange(length) == start[:, None]
        self.cache = KVCache(network.blocks, to_device(is_source, device), length + (beams - 1) * (self.room - 1))
        self.features = network.features_at(classes, is_source, is_next, self.cache)[:, None]
        self.position = to_device(start[:, None], device)
        self._free_slots = self.position + 1 + torch.arange(beams, device=device)
        self._visible = torch.arange(self.cache.slots, device=device) <= self.position[..., None]
        self._recent = self.cache.recent(self.position)

    def advance(self, classes: Tensor, parents: Tensor | None = None) -> None:
        """Append the (B, drafts) `classes`, each to the draft that `parents` names. A full row stays at its end."""
        if parents is not None:
            self._visible, self._recent = _of_drafts(self._visible, parents), _of_drafts(self._recent, parents)
        slots = self._free_slots[:, : classes.shape[1], None].clamp(max=self.cache.slots - 1)
        self._free_slots, self._used_slots = self._free_slots + self.beams, self._used_slots + self.beams
        self._recent = torch.cat([self._recent[..., 1:], slots], 2)
        self.position = (self.position + 1).clamp(max=self.last)
        mask = self._visible.scatter_(2, slots, True)[..., : self.cache.reach(int(self._used_slots.max()))]
        self.features = self.network.norm(
            self.cache.run(self.network.embed(classes), self.position, mask, self._recent)
        )

    def select(self, rows: Tensor) -> None:
        """Go on with these rows, numbered on the host. `advance` must follow."""
        self.cache.select(rows)
        self._used_slots, rows = self._used_slots[rows.numpy()], to_device(rows, self.position.device)
        self.position, self._free_slots = self.position[rows], self._free_slots[rows]
        self._visible, self._recent = self._visible[rows], self._recent[rows]


def _of_drafts(values: Tensor, drafts: Tensor) -> Tensor:
    """The (B, drafts, n) `values` of those (B, m) `drafts`."""
    return values.gather(1, drafts[..., None].expand(-1, -1, values.shape[2]))


@torch.no_grad()
def write(network: CausalTransformer, classes: Tensor, start: Tensor, sampler: ARSampler, uniform: Tensor) -> Tensor:
    """Continue each row from `start` until its EOS. `classes` holds EOS from there on. Token i uses `uniform[:, i]`."""
    classes, eos = classes.clone(), network.class_of(network.special.eos)
    cursor, rows = Cursor(network, classes, start), OpenRows(network, len(classes))
    for step in range(cursor.room):
        rows.count_pass()
        features, position = cursor.features[:, 0], cursor.position[:, 0]
        if sampler.temperature == 0:
            chosen = most_likely(network.unembedding(features))
        else:
            chosen = draw_classes(network.unembedding, features, sampler, uniform[rows.on_host, step])
        classes[rows.numbers, position] = torch.where(rows.is_open, chosen, classes[rows.numbers, position])
        rows.show(lambda: classes)
        rows.is_open &= (chosen != eos) & (position < cursor.last)
        if step + 1 == cursor.room:
            break
        if (staying := rows.thin_out(step + 1)) is not None:
            if not len(staying):
                break
            cursor.select(staying)
            chosen = chosen[to_device(staying, chosen.device)]
        cursor.advance(chosen[:, None])
    return classes


@torch.no_grad()
def search(network: CausalTransformer, classes: Tensor, start: Tensor, sampler: ARSampler) -> Tensor:
    """As `write`, by beam search. A row is done once `beams` finished outputs beat its best open one."""
    device, beams, eos = classes.device, sampler.beams, network.class_of(network.special.eos)
    cursor, rows = Cursor(network, classes, start, beams), OpenRows(network, len(classes))
    best, finished_scores = classes.clone(), torch.full((len(classes), beams), -torch.inf, device=device)  # falling
    drafts, scores = classes[:, None], torch.zeros(len(classes), 1, device=device)  # (rows, beams, …)
    each = min(beams + 1, network.classes)  # of a draft's next tokens, no others can be among the best: one is EOS
    for written in range(1, cursor.room + 1):
        rows.count_pass(scores.shape[1])
        logits = network.unembedding(cursor.features)
        log_p, tokens = torch.log_softmax(logits, -1, out=logits).topk(each)
        extended, tokens = (scores[..., None] + log_p).flatten(1), tokens.flatten(1)
        count, scale = min(beams, extended.shape[1]), written**-sampler.length_penalty
        # An output ends with EOS, or with any token where the row is full, but only if that is among the best.
        may_end = (tokens == eos) | (cursor.position == cursor.last)
        leading, picks = extended.topk(count)
        ended = torch.where(may_end.gather(1, picks) & rows.is_open[:, None], leading * scale, -torch.inf)
        ending = picks.gather(1, ended.argmax(1, keepdim=True))
        output = _appended(drafts, ending // each, tokens.gather(1, ending), cursor.position)[:, 0]
        best[rows.numbers] = torch.where((ended.amax(1) > finished_scores[:, 0])[:, None], output, best[rows.numbers])
        finished_scores = torch.cat([finished_scores, ended], 1).topk(beams).values

        scores, picks = extended.masked_fill(may_end, -torch.inf).topk(count)
        rows.is_open &= (
            scores[:, 0] * scale > finished_scores[:, -1 if sampler.length_penalty else 0]
        )  # a sum only falls
        parents, chosen = picks // each, tokens.gather(1, picks)
        drafts = _appended(drafts, parents, chosen, cursor.position)
        if written == cursor.room:
            break
        if (staying := rows.thin_out(written)) is not None:
            if not len(staying):
                break
            cursor.select(staying)
            staying = to_device(staying, device)
            drafts, scores, finished_scores = drafts[staying], scores[staying], finished_scores[staying]
            parents, chosen = parents[staying], chosen[staying]
        rows.show(partial(_with_leading_drafts, best, rows, drafts))
        cursor.advance(chosen, parents)
    return best


def _appended(drafts: Tensor, parents: Tensor, classes: Tensor, position: Tensor) -> Tensor:
    return _of_drafts(drafts, parents).scatter_(2, position.expand_as(classes)[..., None], classes[..., None])


def _with_leading_drafts(best: Tensor, rows: OpenRows, drafts: Tensor) -> Tensor:
    return best.index_copy(0, rows.numbers, torch.where(rows.is_open[:, None], drafts[:, 0], best[rows.numbers]))
