"""Tokenising a stream of examples on several processes, in order and in bounded memory."""

import os
import signal
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context

import numpy as np

from elf_lightning.data.sources import Example
from elf_lightning.tokenizer import EOS, Tokenizer

_CHUNK_CHARACTERS = 500_000
_CHUNKS_WITHOUT_WORKERS = 16  # a small file is done before workers would have started
#: All ids of a chunk, the length of each piece, and the number of pieces of each example.
_Encoded = tuple[np.ndarray, list[int], list[int]]


def encode(
    examples: Iterable[Example], tokenizer: Tokenizer, pairs: bool, workers: int
) -> Iterator[tuple[Example, list[np.ndarray]]]:
    """Yield each example with its pieces: a pair's source and target, each with its EOS, or a document's paragraphs."""
    for chunk, (ids, lengths, counts) in _encoded_chunks(_chunks(examples), tokenizer, pairs, workers):
        pieces = iter(np.split(ids, np.cumsum(lengths)))
        for example, count in zip(chunk, counts, strict=True):
            yield example, list(islice(pieces, count))


def _chunks(examples: Iterable[Example]) -> Iterator[list[Example]]:
    chunk, size = [], 0
    for example in examples:
        chunk.append(example)
        size += 50 + len(example.source) + len(example.target) + 4 * sum(map(len, example.ids or ()))
        if size >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    yield chunk


def _encoded_chunks(
    chunks: Iterator[list[Example]], tokenizer: Tokenizer, pairs: bool, workers: int
) -> Iterator[tuple[list[Example], _Encoded]]:
    for chunk in islice(chunks, _CHUNKS_WITHOUT_WORKERS if workers > 1 else None):
        yield chunk, _encode_chunk(chunk, pairs, tokenizer)
    pending: deque[tuple[list[Example], Future[_Encoded]]] = deque()
    with ProcessPoolExecutor(workers, get_context("spawn"), _start_worker, (tokenizer,)) as pool:
        for chunk in chunks:
            pending.append((chunk, pool.submit(_encode_chunk, chunk, pairs)))
            if len(pending) > 2 * workers:
                done, future = pending.popleft()
                yield done, future.result()
        yield from ((done, future.result()) for done, future in pending)


_worker_tokenizer: Tokenizer


def _start_worker(tokenizer: Tokenizer) -> None:
    global _worker_tokenizer
    _worker_tokenizer = tokenizer
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to report


def _encode_chunk(chunk: list[Example], pairs: bool, tokenizer: Tokenizer | None = None) -> _Encoded:
    texts = [[] if e.ids else [e.source, e.target] if pairs else e.target.split("\n") for e in chunk]
    encoded = iter((tokenizer or _worker_tokenizer).encode([text for parts in texts for text in parts]))
    pieces: list[list[int]] = []
    counts = []
    for example, parts in zip(chunk, texts, strict=True):
        if example.ids:
            own = list(example.ids) if pairs else [[token for token in example.ids[1] if token > EOS]]
        else:
            own = [[*ids, EOS] if pairs else ids for ids in islice(encoded, len(parts))]
        own = [piece for piece in own if piece or pairs]
        pieces += own
        counts.append(len(own))
    return np.fromiter((token for piece in pieces for token in piece), np.int64), list(map(len, pieces)), counts
