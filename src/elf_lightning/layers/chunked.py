"""Any function of the logits, worked out for a few positions at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from elf_lightning.layers.linear import linear

#: In float32, 128 MB on a GPU and 16 MB on a CPU. A loss holds several tensors of this size.
NUMBERS_AT_A_TIME = {"cuda": 2**25, "cpu": 2**22}
#: From the logits of some positions, and which positions they are, to their summed loss.
ChunkLoss = Callable[[Tensor, slice], Tensor]


def chunks(count: int, numbers_each: int, device: torch.device) -> Iterator[slice]:
    size = max(1, NUMBERS_AT_A_TIME.get(device.type, NUMBERS_AT_A_TIME["cpu"]) // numbers_each)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def chunked_loss(head: nn.Linear, features: Tensor, loss: ChunkLoss) -> Tensor:
    """The sum of `loss` over the logits of (N, width) features. With N = 0 it is zero, and still joins the graph."""
    return _ChunkedLoss.apply(features, head.weight, head.bias, loss, torch.is_grad_enabled())


class _ChunkedLoss(torch.autograd.Function):
    """Takes each chunk's gradient while its logits exist."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, loss: ChunkLoss, trains: bool) -> Tensor:
        total, parts = features.new_zeros(()), chunks(len(features), len(weight), features.device)
        if not trains:
            return sum((loss(linear(features[part], weight, bias), part) for part in parts), total)
        grad_features, grad_weight, grad_bias = (torch.zeros_like(y) for y in (features, weight, bias))
        for part in parts:
            logits = linear(features[part], weight, bias).requires_grad_()
            with torch.enable_grad():
                value = loss(logits, part)
            (grad_logits,) = torch.autograd.grad(value, logits)
            total += value
            grad_features[part] = linear(grad_logits, weight.T)
            grad_weight += linear(grad_logits.T, features[part].T)
            grad_bias += grad_logits.sum(0)
        ctx.save_for_backward(grad_features, grad_weight, grad_bias)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *(grad * saved for saved in ctx.saved_tensors), None, None
