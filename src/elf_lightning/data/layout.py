"""How a source and a target share a row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from elf_lightning.core.batch import Batch
from elf_lightning.runtime.errors import require_at_least
from elf_lightning.tokenizer import SpecialIds

Ids = Sequence[int] | np.ndarray


@dataclass(frozen=True)
class Layout:
    """Rows of `length` positions, of which the source takes at most `source_length`. Text has no source.

    With `paper_outputs`, an output is cut as if its source had taken all of `source_length`, as in the paper.
    A model of instructions has the `template` that writes its sources.
    """

    length: int
    source_length: int = 0
    paper_outputs: bool = False
    template: str | None = None

    def __post_init__(self) -> None:
        require_at_least(2, length=self.length)

    @property
    def has_source(self) -> bool:
        return self.source_length > 0

    @property
    def task(self) -> str:
        return "pairs" if self.has_source else "text"

    def output(self, row: list[int], start: int) -> list[int]:
        """The part of a sampled row that is its output, given that its source ends at `start`."""
        return row[start : start + self.length - self.source_length] if self.paper_outputs else row[start:]

    def cut(self, source: Ids, target: Ids) -> tuple[Ids, Ids]:
        source = source[: self.source_length]
        return source, target[: self.length - len(source)]

    def batch(self, rows: Sequence[tuple[Ids, Ids]], index: Ids, slot: Ids, special: SpecialIds) -> Batch:
        """Lay out (source, target) ids, each with its EOS. Pairs are filled with EOS, and the fill is in the loss."""
        tokens = np.full((len(rows), self.length), special.eos if self.has_source else special.pad, np.int64)
        ends = np.zeros((len(rows), 2, 1), np.int64)
        for i, row in enumerate(rows):
            source, target = self.cut(*row)
            middle, end = ends[i, :, 0] = len(source), len(source) + len(target)
            tokens[i, :middle], tokens[i, middle:end] = source, target
        is_source, is_valid = torch.from_numpy(np.arange(self.length) < ends).unbind(1)
        in_loss = ~is_source if self.has_source else is_valid
        index_, slot_ = (torch.from_numpy(np.array(numbers, np.int64)) for numbers in (index, slot))
        return Batch(torch.from_numpy(tokens), is_source, is_valid, in_loss, index_, slot_)
