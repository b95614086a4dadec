"""Keys and values that are kept between the passes of a decoder, and the passes that use them."""

from contextlib import nullcontext

import torch
from torch import Tensor

from elf_lightning.core.batch import rows_where, to_device
from elf_lightning.layers import graphs
from elf_lightning.layers.attention import BlockCache, Memory
from elf_lightning.layers.blocks import Block, Stack
from elf_lightning.layers.positions import Positions, padded_size
from elf_lightning.layers.replay import Replay


class KVCache:
    """What each block of a stack keeps of the rows so far, in a fixed number of slots.

    A position's slot is its place in the row, unless several drafts share the row. Each row writes at its own slots, so
    rows of different lengths need no padding. Slots that are not in use are hidden by the masks.
    """

    def __init__(self, stack: Stack, is_source: Tensor, slots: int) -> None:
        """`is_source` is (B, L), on the stack's device."""
        self.stack, self.slots, self.device = stack, slots, is_source.device
        self._blocks = [block for block in stack if isinstance(block, Block)]
        attention, neighbours, rows = self._blocks[0].attention, self._blocks[0].neighbours, len(is_source)
        weight, size = attention.out.weight, slots + 1  # the last slot stays zero, and stands before each row's start
        dtype = torch.bfloat16 if stack.bf16 else weight.dtype
        self._keys_and_values = [
            weight.new_zeros(rows, 2, attention.heads, size, attention.head_width, dtype=dtype) for _ in stack
        ]
        self._states = [weight.new_zeros(rows, size, len(weight)) if neighbours else None for _ in stack]
        self._offsets = torch.arange(-neighbours.before if neighbours else 0, 1, device=self.device)
        self._rotation = Positions.at(stack.places(is_source), stack.head_width).rotation
        self._rows = torch.arange(rows, device=self.device)[:, None].clone()  # the compiler would guard a view's base
        self._replay = Replay() if is_source.is_cuda and (stack.bf16 or stack.compiled) else None

    def recent(self, places: Tensor) -> Tensor:
        """(B, n, k) for each of the (B, n) `places`, the slots of the neighbours before it, and last its own."""
        return (places[..., None] + self._offsets).clamp(min=-1)

    def reach(self, used_slots: int) -> int:
        """The slots that a pass reads."""
        return padded_size(used_slots, self.slots, self.device)

    def at_start(self, positions: Positions) -> list[BlockCache]:
        """Each block's cache for a pass over the packed starts of the rows."""
        assert positions.packing is not None
        rows, length = positions.packing.is_used.shape
        return self._caches(self.recent(torch.arange(length, device=self.device).expand(rows, -1)))

    def run(self, h: Tensor, places: Tensor, mask: Tensor, recent: Tensor | None = None) -> Tensor:
        """The stack's output for `h` at the (B, n) `places`, whose keys and values it stores. Use it before the next.

        `mask` is (B, n or 1, m): which of the first m slots each may read. Drafts give their own `recent` slots.
        """
        inputs = h, places, mask.contiguous(), self.recent(places) if recent is None else recent
        if self._replay:
            return self._replay(self._pass, *inputs)
        with nullcontext() if self.stack.compiled else torch.inference_mode():  # it shortens each of many small calls
            return self._pass(*inputs)

    def remember(self, states: Tensor, where: Positions | Tensor) -> None:
        """Store each block's keys and values for the same input: the rows' packed starts, or at (B, n) places."""
        if isinstance(where, Positions):
            positions, caches = where, self.at_start(where)
        else:
            positions, caches = self._positions(where), self._caches(self.recent(where))
        for cache, (k, v) in zip(caches, self.stack.read(Memory(states, positions)), strict=True):
            cache.store(k, v)

    def select(self, rows: Tensor) -> None:
        """Go on with these fewer rows, numbered on the host. Only those that change their place are copied."""
        moved = rows_where(rows != torch.arange(len(rows)))
        moved, origins = to_device(moved, self.device), to_device(rows[moved], self.device)
        for stored in self._rotation, *self._keys_and_values, *self._states:
            if stored is not None:
                stored.index_copy_(0, moved, stored.index_select(0, origins)).resize_(len(rows), *stored.shape[1:])
        self._rows.resize_(len(rows), 1)

    def _positions(self, places: Tensor) -> Positions:
        return Positions(self._rotation[self._rows, places])

    def _caches(self, recent: Tensor) -> list[BlockCache]:
        stored = zip(self._keys_and_values, self._states, strict=True)
        return [BlockCache(*of_block, self._rows, recent) for of_block in stored]

    def _pass(self, h: Tensor, places: Tensor, mask: Tensor, recent: Tensor) -> Tensor:
        positions = self._positions(places)
        step = _compiled_step if self.stack.compiled else _step
        with self.stack.autocast(self.device):
            for block, cache in zip(self._blocks, self._caches(recent), strict=True):
                h = step(block, h, positions, mask, cache)
        return h


def _step(block: Block, h: Tensor, positions: Positions, mask: Tensor, cache: BlockCache) -> Tensor:
    return type(block).forward(block, h, positions, mask, cache)  # its own `forward` may be compiled for whole rows


def _compiled_step(block: Block, h: Tensor, positions: Positions, mask: Tensor, cache: BlockCache) -> Tensor:
    """All blocks share one graph for any rows, slots and reach, and one for a single row."""
    varying = [(tensor, 0) for tensor in (h, positions.rotation, mask, *vars(cache).values())]
    for tensor, dim in *varying, (mask, 2), (cache.keys_and_values, 3), (cache.states, 1):
        if tensor is not None:
            torch._dynamo.maybe_mark_dynamic(tensor, dim)
    return graphs.compiled(_step)(block, h, positions, mask, cache)
