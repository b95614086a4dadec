"""Features to tokens, without ever holding all logits."""

from typing import Any

import torch
from torch import Tensor

from elf_lightning.layers.linear import Linear, linear


def _chunk_rows(features: Tensor, classes: int) -> int:
    """256 MB of logits at a time on a GPU, which wants few large kernels, and 64 MB on a CPU."""
    return max(1, 2 ** (26 if features.is_cuda else 24) // classes)


class Unembedding(Linear):
    """The last Linear, with one class for each of the sorted `token_ids`."""

    token_ids: Tensor

    def __init__(self, width: int, token_ids: Tensor, unknown_id: int) -> None:
        super().__init__(width, len(token_ids))
        self.unknown_id = unknown_id
        self.register_buffer("token_ids", token_ids.clone())

    def classes(self, tokens: Tensor) -> Tensor:
        """The class of each token. A token outside the vocabulary gets that of <unk>."""
        found = torch.searchsorted(self.token_ids, tokens).clamp(max=len(self.token_ids) - 1)
        return torch.where(self.token_ids[found] == tokens, found, (self.token_ids < self.unknown_id).sum())

    def best_tokens(self, features: Tensor) -> Tensor:
        chunks = features.flatten(0, -2).split(_chunk_rows(features, self.out_features))
        return self.token_ids[torch.cat([self(chunk).argmax(-1) for chunk in chunks])].view(features.shape[:-1])

    def loss(self, features: Tensor, tokens: Tensor, weights: Tensor) -> Tensor:
        return _CrossEntropy.apply(features, self.weight, self.bias, self.classes(tokens), weights)


class _CrossEntropy(torch.autograd.Function):
    """Takes each chunk's gradient while its logits exist, so none are kept and none are computed twice."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, classes: Tensor, weights: Tensor) -> Tensor:
        total = features.new_zeros(())
        grad_features, grad_weight, grad_bias = (torch.zeros_like(y) for y in (features, weight, bias))
        size = _chunk_rows(features, len(weight))
        for start in range(0, len(features), size):
            rows = slice(start, start + size)
            right, scale = classes[rows, None], weights[rows, None]
            log_p = linear(features[rows], weight, bias).log_softmax(-1)
            total -= (log_p.gather(1, right) * scale).sum()
            if any(ctx.needs_input_grad):
                grad_logits = log_p.exp_().mul_(scale).scatter_add_(1, right, -scale)
                grad_features[rows] = linear(grad_logits, weight.T)
                grad_weight += linear(grad_logits.T, features[rows].T)
                grad_bias += grad_logits.sum(0)
        ctx.save_for_backward(grad_features, grad_weight, grad_bias)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *(grad * saved for saved in ctx.saved_tensors), None, None
