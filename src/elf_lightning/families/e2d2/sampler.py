"""Writing block by block. The encoder reads each finished token once, and both stacks keep their keys and values."""

from dataclasses import dataclass
from itertools import count

import torch
from torch import Tensor

from elf_lightning.core.batch import to_device
from elf_lightning.families.common.open_rows import OpenRows
from elf_lightning.families.common.unmasking import Unmasking, UnmaskingSampler
from elf_lightning.families.e2d2.network import EncoderDecoder
from elf_lightning.layers.caching import KVCache


@dataclass(frozen=True)
class E2D2Sampler(UnmaskingSampler):
    """Block diffusion. The size of a block is the model's."""


class Reader:
    """The two caches. The decoder's holds the encoder's output, and after it the current block, until that is done."""

    def __init__(self, network: EncoderDecoder, classes: Tensor, start: Tensor) -> None:
        """It reads the sources, which end at `start`. That is on the host."""
        self.network, length = network, classes.shape[1]
        is_source = torch.arange(length) < start[:, None]
        self.encoder, self.decoder = (
            KVCache(stack, to_device(is_source, network.device), length) for stack in (network.encoder, network.blocks)
        )
        if is_source.any():
            sources, positions = network.blocks.pack(classes, is_source, is_source)
            assert positions.packing is not None
            mask, caches = positions.packing.is_used[:, None], self.encoder.at_start(positions)
            memory = network.encoder_norm(network.encoder(network.embed(sources[None])[0], positions, mask, caches))
            self.decoder.remember(memory, positions)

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
            cache.select(rows)

    def _placed(self, positions: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
        mask = to_device(torch.arange(self.decoder.reach(int(ends.max()))) < ends[:, None, None], self.network.device)
        return to_device(positions, self.network.device), mask


@torch.no_grad()
def write(
    network: EncoderDecoder, classes: Tensor, start: Tensor, size: int, sampler: E2D2Sampler, uniform: Tensor
) -> Tensor:
    """Continue each row from `start`, which is on the host, until the block with an EOS. `classes` holds EOS there."""
    length, device, eos = classes.shape[1], classes.device, network.class_of(network.special.eos)
    classes = torch.cat([classes, eos.expand(len(classes), size)], 1)  # a last block may reach beyond the row
    reader, rows = Reader(network, classes, start), OpenRows(network, len(classes))
    earlier = torch.zeros(len(classes), network.classes, dtype=torch.bool, device=device)
    for written in count(size, size):
        positions, ends = start[:, None] + torch.arange(size), (start + size).clamp(max=length)
        draws = uniform[rows.on_host[:, None], positions.clamp(max=length - 1)]
        block = _fill_block(reader, classes, rows, positions, ends, sampler, draws, earlier)
        block = torch.where(rows.is_open[:, None] & (block < network.classes), block, eos)
        classes[rows.numbers[:, None], to_device(positions, device)] = block
        rows.is_open &= (block != eos).all(1) & to_device(ends < length, device)
        if (ends == length).all():
            break
        if (staying := rows.thin_out(written)) is not None:
            if not len(staying):
                break
            reader.select(staying)
            positions, ends, staying = positions[staying], ends[staying], to_device(staying, device)
            block, earlier = block[staying], earlier[staying]
        earlier.scatter_(1, block, True)
        reader.encode(block, positions, start := ends)
    return classes[:, :length]


def _fill_block(
    reader: Reader,
    classes: Tensor,
    rows: OpenRows,
    positions: Tensor,
    ends: Tensor,
    sampler: E2D2Sampler,
    uniform: Tensor,
    earlier: Tensor,
) -> Tensor:
    network, device = reader.network, classes.device
    block = torch.full(positions.shape, network.classes, device=device)

    def features(unfinished: Tensor) -> Tensor:
        is_served = to_device(torch.zeros(len(block), dtype=torch.bool).index_fill_(0, unfinished, True), device)
        rows.count_pass(is_served)  # the decoder's passes count, and not the encoder's one for each block
        return reader.decode(block, positions, ends)[to_device(unfinished, device)]

    def show(changed: Tensor) -> None:
        places = rows.numbers[:, None], to_device(positions, device)
        rows.show(lambda: classes.index_put(places, block), to_device(changed, device))

    Unmasking(block, network.unembedding, features, sampler, show).fill(positions < ends[:, None], uniform, earlier)
    return block
