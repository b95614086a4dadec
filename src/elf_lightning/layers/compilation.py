"""Compilation and activation checkpointing, applied to each block from outside. No weight changes its name."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from elf_lightning.core.network import TokenNetwork
from elf_lightning.layers.blocks import Block, Stack
from elf_lightning.layers.positions import Positions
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
        forward: Any = partial(type(block).forward, block)
        if compile_blocks:
            forward = _for_any_rows(type(block).forward, block)
        if checkpoint_activations:
            forward = partial(checkpoint, forward, use_reentrant=False, preserve_rng_state=False)
        block.forward = forward  # type: ignore[method-assign]
    for name in network.compiled_methods:
        method = getattr(type(network), name)
        setattr(network, name, _for_any_rows(method, network) if compile_blocks else partial(method, network))


def _for_any_rows(method: Callable[..., Tensor], owner: nn.Module) -> Callable[..., Tensor]:
    """All owners share one graph with gradient and one without, whatever number of rows a pass has."""
    compiled = torch.compile(method)

    def run(*arguments: Any) -> Tensor:
        # A single row would get a graph of its own, and so would each state of a cache.
        if len(arguments[0]) < 2 or not all(isinstance(given, Tensor | tuple | str | None) for given in arguments):
            return method(owner, *arguments)
        for rows in tree_leaves(arguments, is_leaf=lambda given: isinstance(given, Positions)):
            if isinstance(rows, Tensor):
                torch._dynamo.maybe_mark_dynamic(rows, 0)
        return compiled(owner, *arguments)

    return run
