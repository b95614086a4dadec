"""Held-out real text, and the figures that hold a whole set of samples against it."""

from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np

from elf_lightning.evaluation.metrics import scores
from elf_lightning.evaluation.metrics.scores import FEATURE_TOKENS, MAUVE_SCALING, MAUVE_TEXTS, Figures, TextScore
from elf_lightning.evaluation.metrics.self_bleu import self_bleu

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
        self.figures = self._of_one_set(real, judged) | {"texts": len(real)} if real else {}

    def score(self, texts: Sequence[str], judged: Sequence[TextScore | None]) -> Figures:
        figures, features = self._of_one_set(texts, judged), [score.features for score in judged if score]
        if min(len(features), len(self._features)) >= MAUVE_TEXTS:
            from elf_lightning.evaluation.metrics import mauve  # it needs torch, which BLEU and ROUGE can do without

            figures["mauve"], figures["mauve_spread"] = mauve.mauve(np.stack(self._features), np.stack(features))
            counts = f"samples:{len(features)}|real:{len(self._features)}"
            clustering = f"scaling:{MAUVE_SCALING}|seeds:{mauve.SEEDS}"
            figures["mauve_signature"] = f"features:judge|tokens:{FEATURE_TOKENS}|{counts}|{clustering}"
        return figures

    def _of_one_set(self, texts: Sequence[str], judged: Sequence[TextScore | None]) -> Figures:
        figures = scores.judged(judged) | scores.variety(texts)
        if 1 < (size := self._group) <= len(texts):
            figures["self_bleu"] = fmean(self_bleu(texts[i : i + size]) for i in range(0, len(texts) - size + 1, size))
        return figures | ({"copied": self._copied(texts)} if self._copied else {})
