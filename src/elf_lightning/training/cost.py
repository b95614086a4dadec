"""What training costs: memory, and the device's peak to hold its operations against."""

import math
import os
import sys
import time
from functools import cache

import torch
from torch import nn

from elf_lightning.core.network import TokenNetwork
from elf_lightning.layers.compilation import blocks_of
from elf_lightning.layers.linear import linear

# Dense bf16 TFLOPS from NVIDIA's data sheets. The first name that matches counts.
_BF16_PEAKS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312}
# What autograd keeps of a block in bf16, for each channel of each position. Recomputing keeps only the input, in fp32.
_BLOCK_BYTES, _INPUT_BYTES = 70, 4


def parameters_of(network: nn.Module) -> int:
    return sum(weight.numel() for weight in network.parameters())


def state_gigabytes(parameters: int, shards: int = 1) -> float:
    """Weights, gradients, momentum and EMA. Sharded, a step still holds one whole copy of the first two."""
    return parameters * (16 if shards == 1 else 8 + 16 / shards) / 1e9


def activation_gigabytes(network: TokenNetwork, positions: int, bf16: bool, recomputes: bool) -> float:
    widths = [block.mlp_norm.weight.numel() for block in blocks_of(network)]
    per_channel = _BLOCK_BYTES * (1 if bf16 else 2)
    held = (
        _INPUT_BYTES * sum(widths) + per_channel * max(widths, default=0) if recomputes else per_channel * sum(widths)
    )
    return positions * held / 1e9


def device_memory(device: torch.device) -> float:
    """In GB. Windows does not tell a CPU's."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory / 1e9
    return math.inf if sys.platform == "win32" else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9


def peak_memory(device: torch.device) -> float | None:
    """In GB: allocated on a GPU, resident on a CPU. Windows does not tell the latter."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e9
    try:
        import resource
    except ImportError:
        return None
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
