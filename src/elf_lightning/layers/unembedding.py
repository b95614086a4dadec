"""Features to tokens, without ever holding all logits."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from elf_lightning.layers.chunked import summed_loss
from elf_lightning.layers.linear import Linear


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
        places = torch.searchsorted(self.token_ids, tokens.contiguous()).clamp(max=len(self.token_ids) - 1)
        return torch.where(self.token_ids[places] == tokens, places, (self.token_ids < self.unknown_id).sum())

    def best_tokens(self, features: Tensor) -> Tensor:
        chunks = features.flatten(0, -2).split(_chunk_rows(features, self.out_features))
        return self.token_ids[torch.cat([self(chunk).argmax(-1) for chunk in chunks])].view(features.shape[:-1])

    def loss(self, features: Tensor, tokens: Tensor, weights: Tensor) -> Tensor:
        """The weighted sum of the cross-entropies of (N, D) features."""
        classes = self.classes(tokens)

        def cross_entropy(logits: Tensor, part: slice) -> tuple[Tensor, Tensor]:
            right, errors_of = classes[part], _errors
            if self.bf16 and self.compiled and len(logits) > 1:  # one row would get a graph of its own
                errors_of = _compiled_errors()  # type: ignore[assignment]
                for tensor in logits, right:
                    torch._dynamo.maybe_mark_dynamic(tensor, 0)
            log_p, errors = errors_of(logits, right)
            return -(log_p * weights[part]).sum(), errors

        size = (2 if self.bf16 else 1) * _chunk_rows(features, self.out_features)
        parts = (slice(start, start + size) for start in range(0, len(features), size))
        dtype = torch.bfloat16 if self.bf16 else features.dtype
        return summed_loss(self, features, cross_entropy, parts, dtype, weights)


def _errors(logits: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """The log-probability of each right class, and the probabilities less one at that class."""
    # In place on a CPU, where fresh memory of this size costs more than the arithmetic.
    log_p = torch.log_softmax(logits, -1, out=logits if logits.is_cpu else None)
    of_right = log_p.gather(1, right[:, None])
    # In bf16, p − 1 would be zero wherever p is above 0.998.
    return of_right[:, 0].float(), log_p.exp_().scatter_(1, right[:, None], of_right.expm1())


@cache
def _compiled_errors() -> Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]:
    return torch.compile(_errors)
