"""Calling a function of rows as one compiled graph, which serves any number of rows."""

from collections.abc import Callable
from dataclasses import is_dataclass
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from elf_lightning.layers.positions import Positions

Result = TypeVar("Result")


@cache
def compiled(function: Callable[..., Result]) -> Callable[..., Result]:
    return torch.compile(function)


def run(function: Callable[..., Result], *arguments: Any, as_graph: bool) -> Result:
    """The first dimension of each tensor is its rows. Within a larger graph, the call becomes a part of that."""
    if not as_graph or torch.compiler.is_compiling():
        return function(*arguments)
    fields = [vars(given) if is_dataclass(given) else given for given in arguments]
    leaves = tree_leaves(fields, is_leaf=lambda given: isinstance(given, Positions))
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor) and leaf.dim()]
    if len(tensors[0]) < 2:  # a single row would get a graph of its own
        return function(*arguments)
    for positions in leaves:
        if isinstance(positions, Positions) and positions.packing:  # all their sizes change from batch to batch
            tensors += [tensor for tensor in tree_leaves(positions) if tensor is not None]
            torch._dynamo.maybe_mark_dynamic(positions.packing.is_used, 1)
    for tensor in tensors:
        torch._dynamo.maybe_mark_dynamic(tensor, 0)
    return compiled(function)(*arguments)
