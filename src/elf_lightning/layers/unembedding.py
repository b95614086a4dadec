"""Features to tokens, without ever holding all logits."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from elf_lightning.layers.linear import Linear, linear


def _chunk_rows(features: Tensor, classes: int) -> int:
    """256 MB of logits at a time on a GPU, which wants few large kernels, and 64 MB on a CPU."""
    return max(1, 2 ** (24 if features.is_cpu else 26) // classes)


class Unembedding(Linear):
    """The last Linear, with one class for each of the sorted `token_ids`."""

    token_ids: Tensor
    #: Whether the loss takes its logits in bf16, and whether its passes over them are compiled.
    bf16 = compiled = False

    def __init__(self, width: int, token_ids: Tensor, unknown_id: int) -> None:
        super().__init__(width, len(token_ids))
        self.unknown_id = unknown_id
        self.register_buffer("token_ids", token_ids.clone())

    def classes(self, tokens: Tensor) -> Tensor:
        """The class of each token. A token outside the vocabulary gets that of <unk>."""
        found = torch.searchsorted(self.token_ids, tokens.contiguous()).clamp(max=len(self.token_ids) - 1)
        return torch.where(self.token_ids[found] == tokens, found, (self.token_ids < self.unknown_id).sum())

    def best_tokens(self, features: Tensor) -> Tensor:
        chunks = features.flatten(0, -2).split(_chunk_rows(features, self.out_features))
        return self.token_ids[torch.cat([self(chunk).argmax(-1) for chunk in chunks])].view(features.shape[:-1])

    def loss(self, features: Tensor, tokens: Tensor, weights: Tensor) -> Tensor:
        """The weighted sum of the cross-entropies of (N, D) features."""
        inputs = features, self.weight, self.bias, self.classes(tokens), weights
        wants_gradient = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
        if self.bf16:
            return _Bf16CrossEntropy.apply(*inputs, wants_gradient, self.compiled)
        return _CrossEntropy.apply(*inputs, wants_gradient)


class _CrossEntropy(torch.autograd.Function):
    """Takes each chunk's gradient while its logits exist, so none are kept and none are computed twice."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, classes: Tensor, weights: Tensor, wants_gradient: bool
    ) -> Tensor:
        total = features.new_zeros(())
        grad_features, grad_weight, grad_bias = (torch.zeros_like(y) for y in (features, weight, bias))
        size = _chunk_rows(features, len(weight))
        for start in range(0, len(features), size):
            rows = slice(start, start + size)
            right, scale = classes[rows, None], weights[rows, None]
            log_p = linear(features[rows], weight, bias).log_softmax(-1)
            total -= (log_p.gather(1, right) * scale).sum()
            if wants_gradient:
                grad_logits = log_p.exp_().mul_(scale).scatter_add_(1, right, -scale)
                grad_features[rows] = linear(grad_logits, weight.T)
                grad_weight += linear(grad_logits.T, features[rows].T)
                grad_bias += grad_logits.sum(0)
        ctx.save_for_backward(grad_features, grad_weight, grad_bias)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *(grad * saved for saved in ctx.saved_tensors), *[None] * (len(ctx.needs_input_grad) - 3)


class _Bf16CrossEntropy(_CrossEntropy):
    """The same with bf16 logits and fp32 sums. The positions' weights go on the small factor of each product."""

    @staticmethod
    def forward(  # type: ignore[override]
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        bias: Tensor,
        classes: Tensor,
        weights: Tensor,
        wants_gradient: bool,
        compiled: bool,
    ) -> Tensor:
        total = weights.new_zeros(())
        grad_features, grad_weight, grad_bias = (torch.zeros_like(y) for y in (features, weight, bias))
        low_weight, low_bias = weight.bfloat16(), bias.bfloat16()
        size = 2 * _chunk_rows(features, len(weight))
        for start in range(0, len(features), size):
            rows = slice(start, start + size)
            right, scale = classes[rows], weights[rows]
            logits = linear(features[rows].bfloat16(), low_weight, low_bias)
            if compiled and len(logits) > 1:  # one row would get a graph of its own
                for tensor in logits, right:
                    torch._dynamo.maybe_mark_dynamic(tensor, 0)
                log_p, errors = _compiled_errors()(logits, right)
            else:
                log_p, errors = _errors(logits, right)
            total -= (log_p * scale).sum()
            if wants_gradient:
                grad_features[rows] = (errors @ low_weight) * scale[:, None]
                grad_weight += errors.T @ (features[rows] * scale[:, None]).bfloat16()
                grad_bias += scale.bfloat16() @ errors
        ctx.save_for_backward(grad_features, grad_weight, grad_bias)
        return total


def _errors(logits: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """The log-probability of each right class, and the probabilities less one at that class."""
    log_p = logits.log_softmax(-1)
    of_right = log_p.gather(1, right[:, None])
    # In bf16, p − 1 would be zero wherever p is above 0.998.
    return of_right[:, 0].float(), log_p.exp_().scatter_(1, right[:, None], of_right.expm1())


@cache
def _compiled_errors() -> Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]:
    return torch.compile(_errors)
