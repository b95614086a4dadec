"""Features to tokens, without ever holding all logits."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from elf_lightning.layers import graphs
from elf_lightning.layers.chunked import chunks, summed_loss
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
        places = torch.searchsorted(self.token_ids, tokens.contiguous()).clamp(max=len(self.token_ids) - 1)
        return torch.where(self.token_ids[places] == tokens, places, (self.token_ids < self.unknown_id).sum())

    def best_tokens(self, features: Tensor) -> Tensor:
        flat = features.flatten(0, -2)
        best = [self(flat[part]).argmax(-1) for part in chunks(len(flat), self.out_features, flat.device)]
        return self.token_ids[torch.cat(best)].view(features.shape[:-1])

    def loss(self, features: Tensor, tokens: Tensor, weights: Tensor) -> Tensor:
        """The weighted sum of the cross-entropies of (N, D) features."""
        classes = self.classes(tokens)

        def cross_entropy(logits: Tensor, part: slice) -> tuple[Tensor, Tensor]:
            log_p, errors = graphs.run(_errors, logits, classes[part], as_graph=self.bf16 and self.compiled)
            return -(log_p * weights[part]).sum(), errors

        return summed_loss(self, features, cross_entropy, self._large_chunks(features), self._dtype(features), weights)

    def chunked_loss(
        self, features: Tensor, loss: Callable[..., Tensor], inputs: Callable[[slice], Sequence[Tensor]]
    ) -> Tensor:
        """The sum of any loss over the logits of (N, D) features.

        Args:
            loss: From some positions' logits, and their `inputs`, to each one's loss. It is compiled where the blocks
                are, so it should be a plain function.
            inputs: Tensors with one entry for each of these positions.
        """
        trains, fuses = torch.is_grad_enabled(), self.bf16 and self.compiled

        def with_gradient(logits: Tensor, part: slice) -> tuple[Tensor, Tensor]:
            given = inputs(part)
            with torch.set_grad_enabled(trains):
                value = graphs.run(_summed_in_fp32, loss, logits.requires_grad_(trains), *given, as_graph=fuses)
            return value, torch.autograd.grad(value, logits)[0] if trains else logits

        # Unfused, a loss holds several tensors of a chunk's size.
        parts = self._large_chunks(features) if fuses else chunks(len(features), self.out_features, features.device)
        return summed_loss(self, features, with_gradient, parts, self._dtype(features))

    @torch.no_grad()
    def target_logits(self, features: Tensor) -> Tensor:
        """A teacher's logits, in the precision that a loss takes them in."""
        return linear(*(y.to(self._dtype(features)) for y in (features, self.weight, self.bias)))

    def _dtype(self, features: Tensor) -> torch.dtype:
        return torch.bfloat16 if self.bf16 else features.dtype

    def _large_chunks(self, features: Tensor) -> Iterable[slice]:
        size = (2 if self.bf16 else 1) * _chunk_rows(features, self.out_features)
        return (slice(start, start + size) for start in range(0, len(features), size))


def _summed_in_fp32(loss: Callable[..., Tensor], logits: Tensor, *inputs: Tensor) -> Tensor:
    return loss(logits.float(), *inputs).sum()


def _errors(logits: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """The log-probability of each right class, and the probabilities less one at that class."""
    # In place on a CPU, where fresh memory of this size costs more than the arithmetic.
    log_p = torch.log_softmax(logits, -1, out=logits if logits.is_cpu else None)
    of_right = log_p.gather(1, right[:, None])
    # In bf16, p − 1 would be zero wherever p is above 0.998.
    return of_right[:, 0].float(), log_p.exp_().scatter_(1, right[:, None], of_right.expm1())
