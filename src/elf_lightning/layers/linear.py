"""The matrix product behind every Linear, through the faster of torch's two CPU libraries.

torch sends fp32 products to MKL, which reaches half of oneDNN's speed on AMD processors with AVX-512.
Off the CPU, or in another precision, `linear` is `torch.nn.functional.linear`.
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_CPU_INFO = Path("/proc/cpuinfo")
_ONEDNN_IS_FASTER = (
    torch.backends.mkldnn.is_available()
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")  # private, so a later torch may lack it
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and _CPU_INFO.exists()
    and "AuthenticAMD" in _CPU_INFO.read_text()
)
_MIN_MULTIPLIES = 2**22  # below this, oneDNN's set-up costs more than it saves
_FEW_ROWS = range(2, 9)  # as in decoding token by token, where MKL is up to twice as fast with the weights on the left


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x·weightᵀ + bias."""
    if torch.compiler.is_compiling() or not x.is_cpu or x.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return F.linear(x, weight, bias)
    if _ONEDNN_IS_FASTER and x.numel() * len(weight) >= _MIN_MULTIPLIES:
        return _OneDnnLinear.apply(x, weight, bias)
    if not torch.is_grad_enabled() and bias is not None and x.shape[:-1].numel() in _FEW_ROWS:
        return torch.addmm(bias[:, None], weight, x.flatten(0, -2).T).T.contiguous().unflatten(0, x.shape[:-1])
    return F.linear(x, weight, bias)


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not weight.T.is_contiguous():
        weight = weight.contiguous()  # oneDNN is fast on a dense matrix in either order, but not on a slice
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        inputs, outputs = x.flatten(0, -2), grad.flatten(0, -2).contiguous()
        grad_weight = None
        if needs_weight:  # the first factor is copied to transpose it, so the narrower one goes first
            narrow_input = inputs.shape[1] < outputs.shape[1]
            grad_weight = _product(inputs.T, outputs.T).T if narrow_input else _product(outputs.T, inputs.T)
        grad_x = _product(outputs, weight.T).view(x.shape) if needs_x else None
        return grad_x, grad_weight, outputs.sum(0) if needs_bias else None


class Linear(nn.Linear):
    """Starts Xavier-uniform, with a zero bias."""

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def zero_linear(inputs: int, outputs: int) -> Linear:
    layer = Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    return layer


def use_fast_products(model: nn.Module) -> None:
    """Send the dense layers of a pretrained transformers model through `linear`."""
    from transformers.pytorch_utils import Conv1D

    for layer in model.modules():
        if type(layer) in (nn.Linear, Conv1D):  # by its class, so that it can be pickled and shares compiled graphs
            layer.__class__ = Linear if type(layer) is nn.Linear else _TransposedLinear


class _TransposedLinear(Linear):
    """GPT-2's Conv1D, whose weight is stored (in, out)."""

    extra_repr = nn.Module.extra_repr

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight.T, self.bias)
