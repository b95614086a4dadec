"""Tokenising a stream of examples on several threads, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from elf_lightning.data.formats import Format
from elf_lightning.data.layout import Layout
from elf_lightning.data.preparing.paragraphs import Part
from elf_lightning.data.reading.sources import Example, Source
from elf_lightning.runtime.errors import require
from elf_lightning.tokenizer import SpecialIds, Tokenizer

_CHUNK_CHARACTERS = 500_000
_T5_SPECIAL = SpecialIds(pad=0, eos=1, unk=2)


class Encoded(NamedTuple):
    """`parts` holds a document's parts, or a pair's source and target with their EOS. A blank example has none."""

    example: Example
    parts: list[Part]
    #: The ids that go between this document and the next. None ends the row.
    gap: list[int] | None = None


@dataclass(frozen=True)
class Encoder:
    source: Source
    tokenizer: Tokenizer
    layout: Layout
    format: Format

    def fingerprint(self) -> list[Any]:
        lengths = [self.layout.length, self.layout.source_length]
        template = [self.layout.template] if self.layout.template else []
        return [self.format.version, self.source.fingerprint(), lengths, self.tokenizer.fingerprint, *template]

    def encode(self, examples: Iterable[Example], workers: int) -> Iterator[Encoded]:
        """Threads will do, since the tokenizer runs outside Python's lock, and none can outlive the job."""
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # else the library takes every core itself
        self.tokenizer.encode([])  # builds the library's tokenizer once, and not on each thread
        encode_chunk = self._pairs if self.layout.has_source else self._documents
        pending: deque[Future[list[Encoded]]] = deque()
        with ThreadPoolExecutor(workers) as pool:
            for chunk in _chunks(examples):
                pending.append(pool.submit(encode_chunk, chunk))
                if len(pending) > workers:
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()

    def _pairs(self, chunk: list[Example]) -> list[Encoded]:
        eos, is_t5 = self.tokenizer.special.eos, self.tokenizer.special == _T5_SPECIAL
        # T5's ids mean nothing to another tokenizer, but the raw text beside them does.
        chunk = [e._replace(ids=None) if e.ids and e.target and not is_t5 else e for e in chunk]
        chunk = [one for example in chunk for one in self._turns(example)]
        texts = [text for example in chunk if not example.ids for text in (example.source, example.target)]
        ids, encoded = iter(self.tokenizer.encode(texts)), []
        for example in chunk:
            if example.ids:
                sides = [self.format.ended(self._checked(side), eos) for side in example.ids]
            else:
                sides = [[*next(ids), eos], [*next(ids), eos]]
            has_target = any(example.ids) if example.ids else example.target
            encoded.append(Encoded(example, [Part(np.array(side, np.int64)) for side in sides if has_target]))
        return encoded

    def _turns(self, example: Example) -> list[Example]:
        """A conversation as one pair for each answer."""
        if (conversation := example.conversation) is None:
            return [example]
        sources = conversation.sources(conversation.answered, self.tokenizer, self.layout.source_length)
        return [
            Example(source, conversation.answers[turn], is_shortened=is_shortened)
            for turn, (source, is_shortened) in zip(conversation.answered, sources, strict=True)
        ]

    def _documents(self, chunk: list[Example]) -> list[Encoded]:
        room, special = self.layout.length - 1, self.tokenizer.special
        documents = self.format.parts([example.target for example in chunk], self.tokenizer, room)
        gaps = {gap: self._gap_ids(gap) for gap in set(map(_gap, chunk))}
        encoded = []
        for example, parts in zip(chunk, documents, strict=True):
            if example.ids:
                ids = np.array(self._checked(example.ids[1]), np.int64)
                ids = ids[(ids != special.pad) & (ids != special.eos)]
                parts = [Part(ids[start : start + room], None, start > 0) for start in range(0, len(ids), room)]
            encoded.append(Encoded(example, parts, None if example.ids else gaps[_gap(example)]))
        return encoded

    def _gap_ids(self, gap: str | None) -> list[int] | None:
        if not self.tokenizer.is_lossless:
            return []
        return None if gap is None else self.tokenizer.encode([gap], inside=bool(gap.strip("\n")))[0]

    def _checked(self, ids: list[int]) -> list[int]:
        require(
            self.tokenizer.special == _T5_SPECIAL
            and min(ids, default=0) >= 0
            and max(ids, default=0) < len(self.tokenizer),
            f"{self.source.name} holds token ids that are not this tokenizer's. "
            "Only T5's are taken: give the text instead.",
        )
        return ids


def _gap(example: Example) -> str | None:
    """What the document's own last line breaks lack of its gap. None where the text goes on in the same line."""
    if not example.gap.endswith("\n"):
        return None
    return example.gap[len(example.target) - len(example.target.rstrip("\n")) :]


def _chunks(examples: Iterable[Example]) -> Iterator[list[Example]]:
    chunk, size = [], 0
    for example in examples:
        chunk.append(example)
        size += 50 + len(example.source) + len(example.target) + 4 * sum(map(len, example.ids or ()))
        if conversation := example.conversation:
            size += sum(map(len, [conversation.system, *conversation.questions, *conversation.answers]))
        if size >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    yield chunk
