"""The operations of ELF's passes."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from elf_lightning.networks import Network


def pass_flops(network: Network, length: int) -> tuple[int, int, int]:
    """The operations for one row of a denoise pass, of a decode pass, and of its logits. No backward is counted."""
    unembedding = network.unembedding
    model = Network.without_weights(network.architecture, network.embedding_width, unembedding.out_features)

    def count(rows: int, denoise: bool) -> int:
        z, t = torch.empty(rows, length, network.embedding_width, device="meta"), torch.empty(rows, device="meta")
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            model(z, z, t, t, rows if denoise else 0)
        return counter.get_total_flops()

    per_batch = count(0, True)
    return count(1, True) - per_batch, count(1, False) - per_batch, 2 * unembedding.weight.numel() * length
