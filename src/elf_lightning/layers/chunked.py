"""Any function of the logits, worked out for a few positions at a time."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from elf_lightning.layers.linear import linear

#: In float32, 128 MB on a GPU and 16 MB on a CPU. A loss holds several tensors of this size.
NUMBERS_AT_A_TIME = {"cuda": 2**25, "cpu": 2**22}
#: From the logits of some positions, and which positions they are, to their summed loss and its gradient.
LossWithGradient = Callable[[Tensor, slice], tuple[Tensor, Tensor]]


def chunks(count: int, numbers_each: int, device: torch.device) -> Iterator[slice]:
    size = max(1, NUMBERS_AT_A_TIME.get(device.type, NUMBERS_AT_A_TIME["cpu"]) // numbers_each)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def summed_loss(
    head: nn.Linear,
    features: Tensor,
    loss: LossWithGradient,
    parts: Iterable[slice],
    dtype: torch.dtype,
    scales: Tensor | None = None,
) -> Tensor:
    """The sum of `loss` over the logits of (N, width) features. With N = 0 it is zero, and still joins the graph.

    The logits are in `dtype`. Each position's gradient is multiplied by its entry of `scales`.
    """
    return _ChunkedLoss.apply(features, head.weight, head.bias, loss, parts, dtype, scales, torch.is_grad_enabled())


class _ChunkedLoss(torch.autograd.Function):
    """Takes each chunk's gradient while its logits exist, so none are kept and none are computed twice."""

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        bias: Tensor,
        loss: LossWithGradient,
        parts: Iterable[slice],
        dtype: torch.dtype,
        scales: Tensor | None,
        trains: bool,
    ) -> Tensor:
        total = features.new_zeros(())
        grad_features, grad_weight, grad_bias = (torch.zeros_like(y) for y in (features, weight, bias))
        weight, bias = weight.to(dtype), bias.to(dtype)
        # The scales go on the small factor of each product, which saves a pass over the logits.
        scales = features.new_ones(len(features), 1) if scales is None else scales[:, None].to(features)
        for part in parts:
            value, errors = loss(linear(features[part].to(dtype), weight, bias), part)
            total += value
            if trains:
                grad_features[part] = linear(errors, weight.T) * scales[part]
                grad_weight += linear(errors.T, (features[part] * scales[part]).to(dtype).T)
                grad_bias += scales[part, 0].to(dtype) @ errors
        ctx.save_for_backward(grad_features, grad_weight, grad_bias)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *(grad * saved for saved in ctx.saved_tensors), *[None] * 5
