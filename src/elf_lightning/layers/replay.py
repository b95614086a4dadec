"""Replaying a pass as a CUDA graph, which launches all its kernels at once."""

import threading
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

_CAPTURING = threading.Lock()  # a process can capture only one graph at a time


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


class Replay:
    """The graph of one function, for the shapes that it was last called with.

    The function must not wait for the device. What it reads besides its inputs must stay at the same address for as
    long as their shapes do. Each replay overwrites the result of the one before.
    """

    def __init__(self) -> None:
        self._inputs: list[Tensor] = []
        self._captured: tuple[torch.cuda.CUDAGraph, Tensor] | None = None

    def __call__(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        if [tensor.shape for tensor in inputs] != [tensor.shape for tensor in self._inputs]:
            self._inputs = [tensor.clone(memory_format=torch.contiguous_format) for tensor in inputs]
            self._captured = None
            return function(*self._inputs)  # this call compiles and tunes, which a captured one cannot
        for static, tensor in zip(self._inputs, inputs, strict=True):
            static.copy_(tensor)
        if self._captured is None:
            graph, device = torch.cuda.CUDAGraph(), inputs[0].device
            # Other threads, such as NCCL's watchdog, go on calling CUDA meanwhile.
            capture = torch.cuda.graph(graph, stream=_capture_stream(device), capture_error_mode="thread_local")
            with _CAPTURING, torch.cuda.device(device), capture:
                self._captured = graph, function(*self._inputs)
        graph, result = self._captured
        graph.replay()
        return result
