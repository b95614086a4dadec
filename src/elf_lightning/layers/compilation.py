"""Compilation and activation checkpointing, applied to each block from outside. No weight changes its name."""

import weakref
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from elf_lightning.core.network import TokenNetwork
from elf_lightning.layers import graphs
from elf_lightning.layers.blocks import Block, Stack
from elf_lightning.layers.unembedding import Unembedding


def blocks_of(network: TokenNetwork) -> list[Block]:
    return [module for module in network.modules() if isinstance(module, Block)]


def is_compiled(network: TokenNetwork) -> bool:
    return any(module.compiled for module in network.modules() if isinstance(module, Stack))


def has_bf16(device: torch.device) -> bool:
    """Whether bf16 is the fast choice. A GPU before Ampere, such as a T4, only emulates it."""
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def use_bf16(network: TokenNetwork, enabled: bool) -> None:
    for module in network.modules():
        if isinstance(module, Stack | Unembedding):
            module.bf16 = enabled


def accelerate(network: TokenNetwork, bf16: bool, compile_blocks: bool, checkpoint_activations: bool = False) -> None:
    use_bf16(network, bf16)
    for module in network.modules():
        if isinstance(module, Stack | Unembedding):
            module.compiled = compile_blocks
    if network.device.type == "cuda" and bf16:
        torch.set_float32_matmul_precision("high")  # TF32 for all that is outside the blocks, as the authors have it
    if compile_blocks:  # under DDP it would cut each block's graph up, though reductions overlap between blocks anyway
        torch._dynamo.config.optimize_ddp = False
    for block in blocks_of(network):
        block.forward = _Accelerated(block, "forward", compile_blocks, checkpoint_activations)  # type: ignore[assignment]
    for name in network.compiled_methods:
        setattr(network, name, _Accelerated(network, name, compile_blocks, False))


class _Accelerated:
    """Stands in for a module's method. All modules share one graph with gradient and one without, for any rows.

    It holds its module weakly. A reference cycle would keep each evaluation's copy of the weights on the device.
    """

    def __init__(self, module: nn.Module, name: str, compiles: bool, checkpoints: bool) -> None:
        self.module, self.name, self.checkpoints = weakref.ref(module), name, checkpoints
        self.method, self.compiles = getattr(type(module), name), compiles

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """A copy of the module gets a method that is bound to the copy."""
        return _Accelerated, (self.module(), self.name, self.compiles, self.checkpoints)

    def __call__(self, *arguments: Any) -> Tensor:
        if self.checkpoints:
            return checkpoint(self._run, *arguments, use_reentrant=False, preserve_rng_state=False)
        return self._run(*arguments)

    def _run(self, *arguments: Any) -> Tensor:
        has_cache = not all(isinstance(given, Tensor | tuple | str | None) for given in arguments)
        # Each state of a cache would get a graph of its own.
        return graphs.run(self.method, self.module(), *arguments, as_graph=self.compiles and not has_cache)
