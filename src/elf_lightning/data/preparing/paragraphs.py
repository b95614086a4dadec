"""Tokenising documents in parts that each fit a row, cut at the best break."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from elf_lightning.data.preparing.overlap import hash_text
from elf_lightning.tokenizer import Tokenizer

_CLOSERS = "[\"'”’»«“)\\]」』]*"
_SENTENCE_END = rf"(?<!\b[A-Z])(?<!\b[A-Z][a-z])(?<!\bMrs)[.!?…؟।]{_CLOSERS}"  # not after an initial or a title
_WIDE_SENTENCE_END = f"[。！？]{_CLOSERS}"
#: A cut falls at the end of a match: after a line break, but before a space, which belongs to the next word's token.
_PARAGRAPHS, *_FINER_BREAKS, _WORDS = map(
    re.compile,
    (
        r"\n(?:[^\S\n]*\n)+",
        rf"(?:{_SENTENCE_END}|{_WIDE_SENTENCE_END})[^\S\n]*\n",
        rf"{_SENTENCE_END}(?= +[^\sa-z])|{_WIDE_SENTENCE_END}(?![^\S\n]*\n)",
        r"\n",
        r"\S(?= )|[，、；]",
    ),
)


class Part(NamedTuple):
    """Ids that stay together in one row."""

    ids: np.ndarray
    #: Tells whether another split has the same part. Without one, whole rows are compared.
    hash: int | None = None
    #: It is not its paragraph's first part.
    continues: bool = False


class _Span(NamedTuple):
    text: str
    starts_line: bool
    ids: list[int]


def document_parts(documents: Sequence[str], tokenizer: Tokenizer, room: int) -> list[list[Part]]:
    """Each document's paragraphs. One of more than `room` tokens comes in sentences, else lines, else runs of words."""
    paragraphs = [_split(document, _PARAGRAPHS) for document in documents]
    texts = [text for document in paragraphs for text in document]
    spans = iter(_encode(texts, [True] * len(texts), tokenizer))
    return [
        [
            Part(np.array(span.ids, np.int64), hash_text(span.text), number > 0)
            for _ in document
            for number, span in enumerate(_fit(next(spans), _FINER_BREAKS, tokenizer, room))
            if span.ids
        ]
        for document in paragraphs
    ]


def _split(text: str, breaks: re.Pattern[str]) -> list[str]:
    cuts = [0, *(match.end() for match in breaks.finditer(text)), len(text)]
    return [text[start:end] for start, end in pairwise(cuts) if end > start]


def _encode(texts: list[str], starts_line: list[bool], tokenizer: Tokenizer) -> list[_Span]:
    """Such that the ids of neighbouring texts can be joined."""
    readable = texts if tokenizer.is_lossless else [text.strip() for text in texts]
    encoded = {}
    for kind in set(starts_line):
        of_this_kind = [text for text, starts in zip(readable, starts_line, strict=True) if starts == kind]
        encoded[kind] = iter(tokenizer.encode(of_this_kind, inside=not kind))
    return [_Span(text, kind, next(encoded[kind])) for text, kind in zip(texts, starts_line, strict=True)]


def _divide(span: _Span, breaks: re.Pattern[str], tokenizer: Tokenizer) -> list[_Span]:
    texts = _split(span.text, breaks)
    if len(texts) == 1:
        return [span]
    return _encode(texts, [span.starts_line, *(text.endswith("\n") for text in texts[:-1])], tokenizer)


def _fit(span: _Span, breaks: Sequence[re.Pattern[str]], tokenizer: Tokenizer, room: int) -> Iterator[_Span]:
    if len(span.ids) <= room:
        yield span
    elif breaks:
        for smaller in _divide(span, breaks[0], tokenizer):
            yield from _fit(smaller, breaks[1:], tokenizer, room)
    else:
        yield from _runs_of_words(_divide(span, _WORDS, tokenizer), tokenizer, room)


def _runs_of_words(words: list[_Span], tokenizer: Tokenizer, room: int) -> Iterator[_Span]:
    """As many words as fit, so that a sentence is cut as seldom as can be."""
    texts: list[str] = []
    ids: list[int] = []
    for word in words:
        for piece in cut_between_characters(word.ids, tokenizer, room):
            if len(ids) + len(piece) > room:
                yield _Span("".join(texts), False, ids)
                texts, ids = [], []
            texts.append(word.text if len(piece) == len(word.ids) else tokenizer.decode([piece])[0])
            ids += piece
    yield _Span("".join(texts), False, ids)


def cut_between_characters(ids: list[int], tokenizer: Tokenizer, room: int) -> Iterator[list[int]]:
    start = 0
    while start < len(ids):
        ends = range(min(start + room, len(ids)), start, -1)
        end = next((at for at in ends if at == len(ids) or tokenizer.starts_character(ids[at])), ends[0])
        yield ids[start:end]
        start = end
