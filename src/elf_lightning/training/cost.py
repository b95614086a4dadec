"""What training costs: memory, and the device's peak to hold its operations against."""

import sys
import time
from functools import cache

import torch

from elf_lightning.layers.linear import linear

# Dense bf16 TFLOPS from NVIDIA's data sheets. The first name that matches counts.
_BF16_PEAKS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312}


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
