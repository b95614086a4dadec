"""Moving between whole tensors and the shards that FSDP keeps, which are slices of the first dimension.

A plain tensor is whole on every rank.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, distributed
from torch.distributed.tensor import DTensor, distribute_tensor

from elf_lightning.core.ranks import rank_and_count, rank_slice


def local(tensor: Tensor) -> Tensor:
    """This rank's part, sharing its memory."""
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def whole(tensor: Tensor) -> Tensor:
    """All of it. Every rank must call this."""
    if not isinstance(tensor, DTensor):
        return tensor
    # Not `full_tensor`: after its coalesced all-gather, gloo's two threads race to free one string, and can crash.
    shard, heights = tensor.to_local().detach(), _heights(tensor)
    gathered = shard.new_empty(len(heights), heights[0], *shard.shape[1:])
    padded = torch.zeros_like(gathered[0])
    padded[: len(shard)] = shard
    distributed.all_gather(list(gathered), padded)
    return gathered.flatten(0, 1)[: len(tensor)]


def split_like(full: Tensor, model: Tensor) -> Tensor:
    """`full`, which every rank holds, on the device and in the shards of `model`."""
    full = full.to(model.device)
    if isinstance(model, DTensor):
        return distribute_tensor(full, model.device_mesh, model.placements, src_data_rank=None)
    return full


def map_whole(work: Callable[[Tensor], Tensor], parts: Tensor, model: Tensor) -> Tensor:
    """Apply `work` to whole matrices, each on one rank only. Every rank must call this.

    `parts` stacks this rank's parts of matrices that are sharded like `model`, and so does the result.
    """
    rank, ranks = rank_and_count()
    if ranks == 1:
        return work(parts)
    counts = [len(rank_slice(len(parts), owner, ranks)) for owner in range(ranks)]
    by_owner = parts.split(counts)
    if not isinstance(model, DTensor):
        by_owner[rank].copy_(work(by_owner[rank]))
        for owner, matrices in enumerate(by_owner):
            if len(matrices):
                distributed.broadcast(matrices, owner)
        return parts
    heights, width = _heights(model), parts.shape[2]
    results = work(torch.cat(_exchange(by_owner, [(counts[rank], height, width) for height in heights]), 1))
    return torch.cat(_exchange(results.split(heights, 1), [(count, heights[rank], width) for count in counts]))


def _heights(tensor: DTensor) -> list[int]:
    """The length of each rank's shard, as `torch.chunk` cuts them. The last ones may be short or empty."""
    ranks = tensor.device_mesh.size()
    most = -(-len(tensor) // ranks)
    return [max(0, min(most, len(tensor) - rank * most)) for rank in range(ranks)]


def _exchange(outgoing: Sequence[Tensor], shapes: list[tuple[int, int, int]]) -> list[Tensor]:
    """Send each rank its tensor, and receive one of the given shape from each."""
    sizes = [math.prod(shape) for shape in shapes]
    incoming, flat = outgoing[0].new_empty(sum(sizes)), torch.cat([tensor.flatten() for tensor in outgoing])
    distributed.all_to_all_single(incoming, flat, sizes, [tensor.numel() for tensor in outgoing])
    return [part.view(shape) for part, shape in zip(incoming.split(sizes), shapes, strict=True)]
