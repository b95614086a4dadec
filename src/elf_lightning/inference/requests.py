"""From sources, prompts or drafts to rows for a family's sampler, and from its tokens back to text."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from elf_lightning.core.batch import Batch
from elf_lightning.core.randomness import Purpose, row_rng
from elf_lightning.data.layout import Layout
from elf_lightning.inference.templates import Prompt
from elf_lightning.runtime.errors import require
from elf_lightning.tokenizer import Tokenizer


@dataclass(frozen=True)
class Request:
    """What one sample starts from: nothing, or one of a source's ids, a prompt, and the ids of a draft to rewrite."""

    source: list[int] | None = None
    prompt: Prompt | None = None
    draft: list[int] | None = None
    is_blank: bool = False

    @staticmethod
    def all_of(texts: Sequence[str], tokenizer: Tokenizer, layout: Layout, rewrite: bool) -> list["Request"]:
        different = list(dict.fromkeys(texts))
        if not layout.has_source and not rewrite:
            requests = [Request(prompt=Prompt.of(text, tokenizer, layout.length)) for text in different]
        else:
            ids = [[*own, tokenizer.special.eos] for own in tokenizer.encode(different)]
            longest = max(map(len, ids), default=0)
            require(
                not rewrite or longest <= layout.length,
                f"A text to rewrite has {longest:,} tokens, and the model's rows have {layout.length:,}.",
            )
            requests = [
                Request(None if rewrite else own, None, own if rewrite else None, is_blank=not text.strip())
                for own, text in zip(ids, different, strict=True)
            ]
        by_text = dict(zip(different, requests, strict=True))
        return [by_text[text] for text in texts]


class RequestRows:
    """Some requests, each with its sample's number, laid out as one batch."""

    def __init__(
        self, requests: Sequence[Request], indices: Sequence[int], seed: int, tokenizer: Tokenizer, layout: Layout
    ) -> None:
        self.requests, self.tokenizer, self.layout = requests, tokenizer, layout
        special = tokenizer.special
        rows = [(request.source or [], request.draft or []) for request in requests]
        self.batch: Batch = layout.batch(rows, indices, indices, special)
        self._laid_out: dict[int, list[int | None]] = {}
        for i, (request, index) in enumerate(zip(requests, indices, strict=True)):
            if request.prompt:
                row = self._laid_out[i] = request.prompt.lay_out(row_rng(Purpose.PROMPTS, seed, index), special.eos)
                places = torch.from_numpy(np.flatnonzero([token is not None for token in row]))
                self.batch.tokens[i, places] = torch.tensor([row[at] for at in places], dtype=torch.long)
                self.batch.is_source[i, places] = self.batch.is_valid[i, places] = True

    def texts(self, tokens: list[list[int]]) -> list[str]:
        layout, starts = self.layout, self.batch.is_source.sum(1).tolist()
        outputs = (layout.output(row, at) for row, at in zip(tokens, starts, strict=True))
        texts = self.tokenizer.decode(outputs, layout.paper_outputs)
        for i, request in enumerate(self.requests):
            if request.prompt:
                texts[i] = request.prompt.text(self._laid_out[i], tokens[i], self.tokenizer, layout.paper_outputs)
        return [text.replace("\0", "\ufffd") for text in texts]  # a file that holds a NUL would not be read as text

    def written_and_room(self, i: int, tokens: list[int]) -> tuple[int, int]:
        """How many free positions a row has used, up to and with its EOS, and how many it has."""
        free = [token for token, given in zip(tokens, self.batch.is_source[i].tolist(), strict=True) if not given]
        eos = self.tokenizer.special.eos
        return free.index(eos) + 1 if eos in free else len(free), len(free)
