"""What training costs: operations, memory, and the device's peak to hold them against."""

import resource
import sys
import time
from functools import cache

import torch
from torch.utils.flop_counter import FlopCounterMode

from elf_lightning.layers.linear import linear
from elf_lightning.networks import Network

# Dense bf16 TFLOPS from NVIDIA's data sheets. The first name that matches counts.
_BF16_PEAKS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312}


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


def peak_memory(device: torch.device) -> float:
    """In GB: allocated on a GPU, resident on a CPU."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


@cache
def peak_flops(device: torch.device, bf16: bool) -> float:
    """The data sheet's figure for a known GPU in bf16, else the best of a few large matrix products."""
    if device.type == "cuda" and bf16:
        name = torch.cuda.get_device_name(device)
        if known := next((peak for model, peak in _BF16_PEAKS.items() if model in name), None):
            return known * 1e12
    size = 8192 if device.type == "cuda" else 1024
    matrix = torch.ones(size, size, device=device, dtype=torch.bfloat16 if bf16 else torch.float32)
    seconds = []
    for _ in range(6):
        start = time.perf_counter()
        linear(matrix, matrix)[0, 0].item()
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds)
