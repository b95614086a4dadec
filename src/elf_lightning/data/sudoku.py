"""The DataModule of generated Sudoku puzzles."""

from functools import cached_property
from string import digits
from typing import Any

import tokenizers

from elf_lightning.data.modules import PairDataModule
from elf_lightning.data.reading.sources import Source
from elf_lightning.data.reading.sudoku import BOXES, Puzzles
from elf_lightning.runtime.errors import require, require_at_least, require_within
from elf_lightning.tokenizer import Tokenizer

_USUAL_BLANKS = {4: 10, 6: 20, 9: 47}


class SudokuDataModule(PairDataModule):
    """Puzzles and their solutions, as digits row by row with 0 for a blank. `train` may name your own instead.

    Args:
        size: The side of a grid: 4, 6 or 9.
        blanks: Blanks in a puzzle, or fewer where one more would allow a second solution. Unset, it is 10, 20 or 47.
        puzzles: How many to make for training. Validation and test get `hold_out` each.
        seed: Seed of the puzzles.
        length: Positions in a row. Unset, a puzzle and its solution just fit.
        source_length: The most positions that the source takes. Unset, it is half of `length`.
    """

    family_part = "sudoku"

    def __init__(
        self,
        size: int = 9,
        blanks: int | None = None,
        puzzles: int = 100_000,
        seed: int = 0,
        length: int | None = None,
        source_length: int | None = None,
        **kwargs: Any,
    ) -> None:
        require(size in BOXES, f"A sudoku's size is 4, 6 or 9, not {size}.")
        require_within(1, size**2, blanks=blanks)
        require_within(1, 100_000_000, puzzles=puzzles)
        side = size**2 + 1  # with the EOS
        super().__init__(length=length or 2 * side, source_length=source_length, **kwargs)
        require_at_least(1, hold_out=self.hold_out)
        require(
            side <= self.layout.source_length <= self.layout.length - side,
            f"A sudoku of size {size} and its solution take {side} positions each. "
            "Set --data.length and --data.source_length to null.",
        )
        self.size, self.blanks, self.puzzles, self.seed = size, blanks or _USUAL_BLANKS[size], puzzles, seed

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """Unless one is named, it has a token for each byte, and needs no download."""
        if self.tokenizer_name:
            return _checked(Tokenizer.load(self.tokenizer_name))
        of_digits = tokenizers.Tokenizer(tokenizers.models.BPE({digit: int(digit) for digit in digits}, []))
        of_digits.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        return Tokenizer.of(of_digits.to_str()).lossless()

    def use_tokenizer(self, tokenizer: Tokenizer) -> None:
        super().use_tokenizer(_checked(tokenizer))

    def open(self, split: str) -> Source | None:
        if self.is_named("train") or self.is_named(split):
            return super().open(split)
        return Puzzles(self.size, self.blanks, self.seed, split, self.puzzles if split == "train" else self.hold_out)


def _checked(tokenizer: Tokenizer) -> Tokenizer:
    (ids,) = tokenizer.encode([digits])
    require(
        tokenizer.decode([token] for token in ids) == list(digits),
        "Sudoku needs one token for each digit, and this model's tokenizer does not give that. "
        "Train from new weights, and a flow with --model.embedder GaussianTable.",
    )
    return tokenizer
