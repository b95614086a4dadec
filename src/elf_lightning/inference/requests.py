"""From sources, prompts or drafts to rows for a family's sampler, and from its tokens back to text."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from elf_lightning.core.batch import Batch
from elf_lightning.core.randomness import Purpose, row_rng
from elf_lightning.data.layout import Layout
from elf_lightning.inference.templates import Prompt, without_nul
from elf_lightning.runtime.errors import ElfError, require
from elf_lightning.tokenizer import Tokenizer


def as_texts(sources: Any) -> list[str]:
    """The texts of a string, of any sequence of strings, or of a data frame with one column."""
    if isinstance(sources, str):
        return [sources]
    if hasattr(sources, "columns") and hasattr(sources, "to_numpy"):  # iterating over a frame gives its column names
        require(sources.shape[1] == 1, f"The table has {sources.shape[1]} columns. Give the one with the texts.")
        sources = [row[0] for row in sources.to_numpy()]
    if isinstance(sources, Mapping | Set | bytes) or not isinstance(sources, Iterable):
        raise ElfError(f"Give sources and prompts as a list of strings, not as {type(sources).__name__}.")
    texts = list(sources)
    for i, text in enumerate(texts):
        require(isinstance(text, str), f"Sources and prompts must be strings, and number {i} is {text!r:.60}.")
    return texts


@dataclass(frozen=True)
class Request:
    """What one sample starts from: nothing, or one of a source, a prompt and a draft to rewrite.

    Attributes:
        source: Ids, with an EOS.
        draft: The same.
        output: The result, where it does not depend on the model.
    """

    source: list[int] = field(default_factory=list)
    prompt: Prompt | None = None
    draft: list[int] = field(default_factory=list)
    output: str | None = None

    @staticmethod
    def all_of(texts: Sequence[str], tokenizer: Tokenizer, layout: Layout, rewrite: float | None) -> list["Request"]:
        different, by_text = list(dict.fromkeys(texts)), {}
        if not layout.has_source and rewrite is None:
            by_text = {text: Request(prompt=Prompt.of(text, tokenizer, layout.length)) for text in different}
            return [by_text[text] for text in texts]
        for text, ids in zip(different, tokenizer.encode(different), strict=True):
            ids = [*ids, tokenizer.special.eos]
            if rewrite is None:  # a file's blank lines stay blank
                by_text[text] = Request(source=ids, output=None if text.strip() else "")
            else:
                require(
                    len(ids) <= layout.length,
                    f"A text to rewrite has {len(ids):,} tokens, and the model's rows have {layout.length:,}.",
                )
                by_text[text] = Request(draft=ids, output=None if rewrite and text.strip() else text)
        return [by_text[text] for text in texts]

    def for_sample(self, seed: int, index: int) -> "Request":
        if self.prompt is None:
            return self
        return replace(self, prompt=self.prompt.with_gaps_drawn(row_rng(Purpose.PROMPTS, seed, index)))

    def given_length(self, layout: Layout) -> int:
        """The position after the last given token, from which the model goes on."""
        return len(self.prompt.row()) if self.prompt else min(len(self.source), layout.source_length)

    def written(self, row: list[int], layout: Layout) -> list[int]:
        """Without a prompt, the part of a row that is the output."""
        return row[: len(self.draft) - 1] if self.draft else layout.output(row, self.given_length(layout))

    def text(self, row: list[int], tokenizer: Tokenizer, layout: Layout) -> str:
        if self.output is not None:
            return self.output
        if self.prompt:
            return self.prompt.text(row, tokenizer, layout.paper_outputs)
        return without_nul(tokenizer.decode([self.written(row, layout)], layout.paper_outputs)[0])


class RequestRows:
    """Some requests, each with its sample's number, laid out as one batch."""

    def __init__(
        self, requests: Sequence[Request], indices: Sequence[int], tokenizer: Tokenizer, layout: Layout
    ) -> None:
        self.requests, self.tokenizer, self.layout = requests, tokenizer, layout
        rows = [(request.source, request.draft) for request in requests]
        self.batch: Batch = layout.batch(rows, indices, indices, tokenizer.special)
        for i, request in enumerate(requests):
            if prompt := request.prompt:
                row = prompt.row() + [tokenizer.special.eos] * prompt.ends
                places = [at for at, token in enumerate(row) if token is not None]
                self.batch.tokens[i, places] = torch.tensor([row[at] for at in places], dtype=torch.long)
                self.batch.is_source[i, places] = self.batch.is_valid[i, places] = True
            elif request.draft:  # its EOS is given, so that the model writes a text which ends there
                self.batch.is_source[i, len(request.draft) - 1] = True

    def texts(self, tokens: list[list[int]]) -> list[str]:
        pairs = zip(self.requests, tokens, strict=True)
        return [request.text(row, self.tokenizer, self.layout) for request, row in pairs]

    def written_and_room(self, i: int, tokens: list[int]) -> tuple[int, int]:
        """How many free positions a row has used, up to and with its EOS, and how many it has."""
        free = [token for token, given in zip(tokens, self.batch.is_source[i].tolist(), strict=True) if not given]
        eos = self.tokenizer.special.eos
        return free.index(eos) + 1 if eos in free else len(free), len(free)
