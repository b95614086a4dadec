"""Self-BLEU: how much a set of texts repeats itself."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from sacrebleu.metrics import BLEU

from elf_lightning.core.ngrams import numbered_ngrams
from elf_lightning.evaluation.metrics.scores import split_words


def self_bleu(texts: Sequence[str]) -> float:
    """The mean BLEU of each text with all the others as its references, in time that is linear in the words."""
    ids: dict[str, int] = {}
    rows = [[ids.setdefault(word, len(ids)) for word in split_words(text, punctuation_apart=True)] for text in texts]
    lengths = np.array([len(row) for row in rows])
    matches = [_shared(grams, owners, len(rows)) for grams, owners in numbered_ngrams(rows, 4)]
    bleus = []
    for i, length in enumerate(lengths.tolist()):
        others = np.sort(np.delete(lengths, i))
        closest = int(others[np.abs(others - length).argmin()])
        correct, total = [int(counts[i]) for counts in matches], [max(length - shift, 0) for shift in range(4)]
        bleus.append(BLEU.compute_bleu(correct, total, length, closest, "exp", effective_order=True).score)
    return fmean(bleus)


def _shared(grams: np.ndarray, owners: np.ndarray, texts: int) -> np.ndarray:
    """For each text, its n-grams that another text has, each counted at most as often as one other text has it."""
    keys, counts = np.unique(grams * texts + owners, return_counts=True)
    order = np.lexsort((-counts, keys // texts))
    (grams, owners), counts = np.divmod(keys[order], texts), counts[order]
    is_first, is_last = np.diff(grams, prepend=-1) != 0, np.diff(grams, append=-1) != 0
    # Only the text that has an n-gram most often is clipped, by the text that comes next.
    return np.bincount(owners, np.where(is_first, np.roll(counts, -1) * ~is_last, counts), texts)
