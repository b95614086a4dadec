"""Figures that see across samples, and the marks of samples that only game Gen. PPL and entropy."""

from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np
from sacrebleu.metrics import BLEU

from elf_lightning.evaluation.metrics import mauve, scores
from elf_lightning.evaluation.metrics.scores import FEATURE_TOKENS, MAUVE_SCALING, Figures, TextScore

_SELF_BLEU_TEXTS = 1000


class RealTextReference:
    """Held-out real text, and the figures of any samples beside it.

    Args:
        real: It may be empty.
        judged: The judge's scores of `real`, or nothing where there is no judge.
        count: The number of samples in a set.
        copied: Gives the share of some texts that copy the training data, where that is at hand.
    """

    def __init__(
        self,
        real: Sequence[str],
        judged: Sequence[TextScore | None],
        count: int,
        copied: Callable[[Sequence[str]], float] | None = None,
    ) -> None:
        self._copied, self._features = copied, [score.features for score in judged if score]
        # Self-BLEU rises with the number of texts, so both sides are scored in groups of one size.
        self._group = min(len(real) if len(real) > 1 else count, count, _SELF_BLEU_TEXTS)
        self.figures = self._alone(real, judged) | {"texts": len(real)} if real else {}

    def score(self, texts: Sequence[str], judged: Sequence[TextScore | None]) -> Figures:
        figures, features = self._alone(texts, judged), [score.features for score in judged if score]
        if min(len(features), len(self._features)) >= mauve.FEWEST_TEXTS:
            figures["mauve"], figures["mauve_spread"] = mauve.mauve(np.stack(self._features), np.stack(features))
            counts = f"samples:{len(features)}|real:{len(self._features)}"
            clustering = f"scaling:{MAUVE_SCALING}|seeds:{mauve.SEEDS}"
            figures["mauve_signature"] = f"features:judge|tokens:{FEATURE_TOKENS}|{counts}|{clustering}"
        return figures

    def _alone(self, texts: Sequence[str], judged: Sequence[TextScore | None]) -> Figures:
        figures = scores.judged(judged) | scores.variety(texts)
        if 1 < (size := self._group) <= len(texts):
            figures["self_bleu"] = fmean(self_bleu(texts[i : i + size]) for i in range(0, len(texts) - size + 1, size))
        return figures | ({"copied": self._copied(texts)} if self._copied else {})


def self_bleu(texts: Sequence[str]) -> float:
    """The mean BLEU of each text with all the others as its references, in time that is linear in the words."""
    ids: dict[str, int] = {}
    rows = [
        [ids.setdefault(word, len(ids)) for word in scores.split_words(text, punctuation_apart=True)] for text in texts
    ]
    lengths = np.array([len(row) for row in rows])
    words, owners = np.array([word for row in rows for word in row], np.int64), np.repeat(range(len(rows)), lengths)
    matches, totals, grams = [], [], words
    for order in range(4):
        if order:
            grams = np.unique(grams[:-1] * len(ids) + words[order:], return_inverse=True)[1]
        within = owners[: len(grams)] == owners[order:]
        matches.append(_shared(grams[within], owners[order:][within], len(rows)))
        totals.append(np.maximum(lengths - order, 0))
    found = []
    for i, length in enumerate(lengths):
        others = np.sort(np.delete(lengths, i))
        closest = int(others[np.abs(others - length).argmin()])
        correct, total = ([int(counts[i]) for counts in table] for table in (matches, totals))
        found.append(BLEU.compute_bleu(correct, total, int(length), closest, "exp", effective_order=True).score)
    return fmean(found)


def _shared(grams: np.ndarray, owners: np.ndarray, texts: int) -> np.ndarray:
    """For each text, its n-grams that another text has, each counted at most as often as one other text has it."""
    keys, counts = np.unique(grams * texts + owners, return_counts=True)
    order = np.lexsort((-counts, keys // texts))
    (grams, owners), counts = np.divmod(keys[order], texts), counts[order]
    is_first, is_last = np.diff(grams, prepend=-1) != 0, np.diff(grams, append=-1) != 0
    # Only the text that has an n-gram most often is clipped, by the text that comes next.
    return np.bincount(owners, np.where(is_first, np.roll(counts, -1) * ~is_last, counts), texts)
