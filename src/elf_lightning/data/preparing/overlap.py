"""Finding the rows of one split among those of another, by hashes of their parts."""

import hashlib
from itertools import chain, pairwise

import numpy as np

#: A pair or a paragraph: its hash, and where it ends in the tokens.
PART = np.dtype([("hash", "<u8"), ("end", "<i8")])
_AT_A_TIME = 2**22


def _hash(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "little")


def hash_text(text: str) -> int:
    return _hash(text.strip().encode())


def hash_tokens(tokens: np.ndarray) -> int:
    return _hash(tokens.tobytes())


def hash_spans(tokens: np.ndarray, start: int, ends: np.ndarray) -> np.ndarray:
    """A `PART` for the tokens from `start` to the first end, from there to the next, and so on."""
    spans = pairwise(chain([start], ends))
    return np.fromiter(((hash_tokens(tokens[low:high]), high) for low, high in spans), PART)


def is_among(hashes: np.ndarray, many: np.ndarray) -> np.ndarray:
    """Which of the hashes occur in `many`, which may be larger than the memory."""
    distinct, inverse = np.unique(hashes, return_inverse=True)
    occurs = np.zeros(len(distinct), bool)
    for start in range(0, len(many), _AT_A_TIME):
        block = np.sort(many[start : start + _AT_A_TIME])
        occurs |= block[block.searchsorted(distinct).clip(max=len(block) - 1)] == distinct
    return occurs[inverse]
