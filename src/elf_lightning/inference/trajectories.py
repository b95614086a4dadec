"""The steps through which one sample formed, as text with each token's part in it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Literal, NamedTuple

import numpy as np

from elf_lightning.core.watching import MASKED
from elf_lightning.data.layout import Layout
from elf_lightning.inference.requests import Request
from elf_lightning.inference.templates import without_nul
from elf_lightning.tokenizer import Tokenizer

MASK_SIGN = "░"


class Piece(NamedTuple):
    """A part of a step's text. `changed` is a token that the step before did not have there."""

    text: str
    kind: Literal["given", "written", "changed", "masked"]


@dataclass(eq=False)
class Trajectory:
    """A sample's row after each step.

    Attributes:
        index: The sample's number.
        grown: The characters by which the model has completed the prompt's last token.
    """

    index: int
    request: Request
    grown: str
    tokenizer: Tokenizer = field(repr=False)
    layout: Layout
    rows: list[np.ndarray] = field(default_factory=list, repr=False)

    def __len__(self) -> int:
        return len(self.rows)

    def text(self, step: int) -> str:
        if (self.rows[step] == MASKED).any():
            return "".join(piece.text for piece in self.pieces(step))
        return self.request.text(self.rows[step].tolist(), self.tokenizer, self.layout)

    def pieces(self, step: int) -> list[Piece]:
        """The text after a step, which counts from 0, token by token."""
        if self.request.output is not None:
            return [Piece(self.request.output, "written")]
        row, pieces = self.rows[step].tolist(), list[Piece]()
        before = self.rows[step - 1].tolist() if step else self.request.draft
        for part in self._parts():
            pieces += [part] if isinstance(part, Piece) else self._spelled(part, row, before)
        if not any(piece.kind == "masked" for piece in pieces):
            tokens = [self.tokenizer.special.eos if token == MASKED else token for token in row]
            return _spaced_as(self.request.text(tokens, self.tokenizer, self.layout), pieces)
        spaced: list[Piece] = []
        for text, kind in pieces:
            has_space = kind != "given" and (not spaced or spaced[-1].text[-1].isspace())
            if text := text.lstrip(" ") if has_space else text:
                spaced.append(Piece(text, kind))
        return spaced

    def _parts(self) -> Iterator[Piece | Sequence[int]]:
        """In their order, the given texts, and the runs of positions at which the model writes."""
        prompt, positions = self.request.prompt, list(range(self.layout.length))
        if prompt is None:
            yield self.request.written(positions, self.layout)
            return
        *texts, last = prompt.texts
        start = end = 0
        lengths = [0, *(length for _, length in prompt.gaps)]
        for length, text, ids in zip(lengths, [*texts, last.removesuffix(self.grown)], prompt.ids, strict=True):
            end += length
            if text or ids:  # gaps that touch are one run
                yield from (positions[start:end], Piece(text, "given"))
                start = end = end + len(ids)
        yield from (Piece(self.grown, "written"), positions[start : end if prompt.ends else None])

    def _spelled(self, positions: Sequence[int], row: list[int], before: list[int]) -> Iterator[Piece]:
        tokenizer, eos = self.tokenizer, self.tokenizer.special.eos
        shown_before = set(takewhile(lambda at: at < len(before) and before[at] != eos, positions))
        characters: list[list[int]] = []  # the positions of a token, or of the bytes of one character
        for at in takewhile(lambda at: row[at] != eos, positions):
            is_spelled = 0 <= row[at] < len(tokenizer.token_texts)
            if is_spelled and characters and row[at - 1] != MASKED and not tokenizer.starts_character(row[at]):
                characters[-1].append(at)
            elif is_spelled or row[at] == MASKED:
                characters.append([at])
        for places in characters:
            tokens = [row[at] for at in places]
            if tokens == [MASKED]:
                yield Piece(f" {MASK_SIGN}", "masked")
                continue
            text = tokenizer.continuation("a", tokens) if tokens[1:] else tokenizer.token_texts[tokens[0]]
            is_same = all(at in shown_before and before[at] == row[at] for at in places)
            yield Piece(without_nul(text), "written" if is_same else "changed")


def _spaced_as(text: str, pieces: list[Piece]) -> list[Piece]:
    """The pieces, cut from the exact `text`. Tokens that are spelled one by one differ from it in white space."""
    ends = [0, *(character.end() for character in re.finditer(r"\S", text))]
    spaced, count, start = [], 0, 0
    for piece in pieces:
        count += len("".join(piece.text.split()))
        end = ends[min(count, len(ends) - 1)]
        spaced.append(Piece(text[start:end], piece.kind))
        start = end
    return [piece for piece in (*spaced, Piece(text[start:], "written")) if piece.text]
