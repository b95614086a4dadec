"""Finding the rows of one split among those of another, by hashes of their parts."""

import hashlib

import numpy as np

#: A pair or a paragraph: the hash of its ids, and where it ends in the tokens.
PART = np.dtype([("hash", "<u8"), ("end", "<i8")])
_AT_A_TIME = 2**22


def hash_ids(ids: np.ndarray) -> int:
    return int.from_bytes(hashlib.blake2b(ids.astype(np.uint32).tobytes(), digest_size=8).digest(), "little")


def is_among(hashes: np.ndarray, many: np.ndarray) -> np.ndarray:
    """Which of the hashes occur in `many`, which may be larger than the memory."""
    distinct, inverse = np.unique(hashes, return_inverse=True)
    found = np.zeros(len(distinct), bool)
    for start in range(0, len(many), _AT_A_TIME):
        block = np.sort(many[start : start + _AT_A_TIME])
        found |= block[block.searchsorted(distinct).clip(max=len(block) - 1)] == distinct
    return found[inverse]
