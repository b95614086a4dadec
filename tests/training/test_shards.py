from unittest import mock

import torch
from torch import distributed
from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor

from elf_lightning.training.shards import local, map_whole, whole
from tests.training.ranks import forked

RANKS = 3


def mix_rows(matrices):
    return matrices.cumsum(1)


def check_rank(port, rank):
    distributed.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=RANKS)
    mesh = DeviceMesh("cpu", range(RANKS))
    # Fewer matrices than ranks, shards that are short, and one that is empty.
    for count, height in (1, 6), (4, 7), (2, 4), (3, 1):
        matrices = torch.arange(count * height * 5.0).view(count, height, 5)
        with mock.patch.object(distributed, "broadcast", wraps=distributed.broadcast) as broadcast:
            assert torch.equal(map_whole(mix_rows, matrices.clone(), matrices[0]), mix_rows(matrices))
        assert sum(call.args[0].numel() for call in broadcast.mock_calls) == matrices.numel()

        sharded = [distribute_tensor(matrix, mesh, [Shard(0)], src_data_rank=None) for matrix in matrices]
        parts = torch.stack([local(matrix) for matrix in sharded])
        with mock.patch.object(distributed, "all_to_all_single", wraps=distributed.all_to_all_single) as exchange:
            result = map_whole(mix_rows, parts, sharded[0])
        expected = distribute_tensor(mix_rows(matrices), mesh, [Shard(1)], src_data_rank=None)
        assert torch.equal(result, local(expected))
        there, back = exchange.mock_calls
        assert there.args[1].numel() == back.args[0].numel() == parts.numel()
        assert torch.equal(whole(sharded[0]), matrices[0])
    distributed.barrier()


def test_ranks_share_the_work_on_whole_matrices_and_send_no_padding():
    forked(check_rank, RANKS)
