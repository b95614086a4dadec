"""Writing block by block. The encoder reads each finished token once, and both stacks keep their keys and values."""

from dataclasses import dataclass

import torch
from torch import Tensor

from elf_lightning.core.batch import rows_where, to_device
from elf_lightning.core.passes import count_pass
from elf_lightning.core.watching import show_classes
from elf_lightning.families.common.unmasking import Unmasking, UnmaskingSampler
from elf_lightning.families.e2d2.network import EncoderDecoder
from elf_lightning.layers.caching import KVCache


@dataclass(frozen=True)
class E2D2Sampler(UnmaskingSampler):
    """Block diffusion. The size of a block is the model's."""


class Reader:
    """The two caches. The decoder's holds the encoder's output, and after it the current block, until that is done."""

    def __init__(self, network: EncoderDecoder, start: Tensor, length: int) -> None:
        self.network, is_source = network, to_device(torch.arange(length) < start[:, None], network.device)
        self.encoder, self.decoder = KVCache(network.encoder, is_source), KVCache(network.blocks, is_source)

    def encode(self, classes: Tensor, positions: Tensor, ends: Tensor) -> None:
        """Read finished tokens. Each sees all of its row before `ends`. `positions` and `ends` are on the host."""
        positions, mask = self._placed(positions, ends)
        memory = self.network.encoder_norm(self.encoder.run(self.network.embed(classes), positions, mask))
        self.decoder.remember(memory, positions)

    def decode(self, block: Tensor, positions: Tensor, ends: Tensor) -> Tensor:
        positions, mask = self._placed(positions, ends)
        return self.network.norm(self.decoder.run(self.network.embed_noisy(block, positions), positions, mask))

    def select(self, rows: Tensor) -> None:
        for cache in self.encoder, self.decoder:
            cache.select(to_device(rows, self.network.device))

    def _placed(self, positions: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
        ends = ends.clamp(min=1)  # a row without a source has no use for the result, which must still be a number
        mask = to_device(torch.arange(int(ends.max())) < ends[:, None, None], self.network.device)
        return to_device(positions, self.network.device), mask


def write(
    network: EncoderDecoder, classes: Tensor, start: Tensor, size: int, sampler: E2D2Sampler, uniform: Tensor
) -> Tensor:
    """Continue each row from `start`, which is on the host, until the block with an EOS. `classes` holds EOS there."""
    (count, length), device, eos = classes.shape, classes.device, network.class_of(network.special.eos)
    classes = torch.cat([classes, eos.expand(count, size)], 1)  # a last block may reach beyond the row
    reader, rows = Reader(network, start, length + size), torch.arange(count)
    if longest := int(start.max()):
        reader.encode(classes[:, :longest], torch.arange(longest).expand(count, -1), start)
    earlier = torch.zeros(count, network.classes, dtype=torch.bool, device=device)
    while True:
        positions, ends = start[:, None] + torch.arange(size), (start + size).clamp(max=length)
        draws = uniform[rows[:, None], positions.clamp(max=length - 1)]
        block = _fill_block(reader, classes, rows, positions, ends, sampler, draws, earlier)
        classes[rows[:, None], positions] = block
        going = rows_where((ends < length) & ~(block == eos).any(1).cpu())
        if not len(going):
            return classes[:, :length]
        if len(going) < len(rows):
            reader.select(going)
        rows, start, block = rows[going], ends[going], block[going]
        earlier = earlier[going].scatter_(1, block, True)
        reader.encode(block, positions[going], start)


def _fill_block(
    reader: Reader,
    classes: Tensor,
    rows: Tensor,
    positions: Tensor,
    ends: Tensor,
    sampler: E2D2Sampler,
    uniform: Tensor,
    earlier: Tensor,
) -> Tensor:
    network = reader.network
    block = torch.full(positions.shape, network.classes, device=network.device)

    def features(unfinished: Tensor) -> Tensor:
        count_pass(rows[unfinished])  # the decoder's passes count, and not the encoder's one for each block
        return reader.decode(block, positions, ends)[to_device(unfinished, block.device)]

    def show(changed: Tensor) -> None:
        show_classes(network, lambda: classes.index_put((rows[:, None], positions), block), rows[changed])

    Unmasking(block, network.unembedding, features, sampler, show).fill(positions < ends[:, None], uniform, earlier)
    return block
