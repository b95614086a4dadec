"""T5's span corruption: hide short spans of a row, and ask for them back.

A sentinel stands for each span. The first is written as −1, the second as −2, and so on.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from elf_lightning.core.batch import Batch
from elf_lightning.core.randomness import Purpose, row_rng
from elf_lightning.layers.positions import used_columns
from elf_lightning.runtime.errors import require_at_least, require_within
from elf_lightning.tokenizer import SpecialIds


@dataclass(frozen=True)
class Corrupted:
    """`inputs` (B, L) is what the encoder reads. `answers` (B, T) is each span after its sentinel, and then an EOS."""

    inputs: Tensor
    is_input: Tensor
    answers: Tensor
    is_answer: Tensor

    def without_fill(self, device: torch.device) -> "Corrupted":
        """Cut after the longest input and the longest answer."""
        of_input, of_answer = used_columns(self.is_input, device), used_columns(self.is_answer, device)
        return Corrupted(
            self.inputs[:, of_input],
            self.is_input[:, of_input],
            self.answers[:, of_answer],
            self.is_answer[:, of_answer],
        )


@dataclass(frozen=True)
class Spans:
    """What is hidden. The defaults are T5's.

    Args:
        share: Share of a row's tokens.
        mean_length: Mean length of a span.
    """

    share: float = 0.15
    mean_length: float = 3.0

    def __post_init__(self) -> None:
        require_within(0, 0.5, share=self.share)
        require_at_least(1, mean_length=self.mean_length)

    def counts(self, tokens: int) -> tuple[int, int]:
        """The hidden tokens and the spans among so many tokens. A single token is left alone."""
        hidden = min(max(1, round(self.share * tokens)), tokens // 2)
        return hidden, min(hidden, max(1, round(hidden / self.mean_length)))

    def answer_length(self, length: int) -> int:
        return sum(self.counts(length)) + 2

    def corrupt(self, batch: Batch, seed: int, special: SpecialIds) -> Corrupted:
        rows, length = batch.tokens.shape
        inputs, answers = (
            torch.full((rows, length), special.pad),
            torch.full((rows, self.answer_length(length)), special.pad),
        )
        sizes = torch.zeros(2, rows, 1, dtype=torch.long)
        for i, slot in enumerate(batch.slot.tolist()):
            kept, answer = self._split(
                batch.tokens[i, batch.is_valid[i]].tolist(), row_rng(Purpose.MASKING, seed, slot)
            )
            answer = [*(answer or [-1]), special.eos]
            inputs[i, : len(kept)], answers[i, : len(answer)] = torch.tensor(kept), torch.tensor(answer)
            sizes[0, i], sizes[1, i] = len(kept), len(answer)
        return Corrupted(inputs, torch.arange(length) < sizes[0], answers, torch.arange(answers.shape[1]) < sizes[1])

    def _split(self, tokens: list[int], rng: np.random.Generator) -> tuple[list[int], list[int]]:
        """Spans never touch. The last token, which is the row's EOS, stays."""
        hidden, spans = self.counts(len(tokens) - 1)
        if not spans:
            return tokens, []
        hidden_before = [0, *np.sort(rng.choice(hidden - 1, spans - 1, replace=False) + 1), hidden]
        kept_before = np.sort(rng.choice(len(tokens) - hidden, spans, replace=False))
        kept, answer, end = [], [], 0
        for span in range(spans):
            start = kept_before[span] + hidden_before[span]
            kept += [*tokens[end:start], -1 - span]
            end = kept_before[span] + hidden_before[span + 1]
            answer += [-1 - span, *tokens[start:end]]
        return kept + tokens[end:], answer
