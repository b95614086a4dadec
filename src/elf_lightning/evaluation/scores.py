"""From texts to figures."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any, Literal

from elf_lightning.evaluation.judge import GenPerplexityAndEntropy, TextScore, entropy

Figures = dict[str, Any]
Quality = Literal["gen_ppl", "bleu", "rouge1", "rouge2", "rougeL", "valid"]
LABELS = {
    "gen_ppl": "Gen. PPL",
    "entropy": "Entropy",
    "bleu": "BLEU",
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "rougeL": "ROUGE-L",
    "valid": "Valid share",
    "word_entropy": "Word entropy",
    "repeated_4grams": "Repeated 4-grams",
    "distinct": "Distinct",
    "empty": "Empty",
    "passes": "Passes",
    "seconds_per_sample": "Seconds per sample",
}


def title(name: str) -> str:
    """A figure's heading. One of a user's own goes by its key."""
    return LABELS.get(name, name)


def in_order(names: Iterable[str]) -> list[str]:
    """Each name once: our figures of quality, then a user's own, then the costs."""
    given, costs = dict.fromkeys(names), ("passes", "seconds_per_sample")
    ordered = [name for name in LABELS if name in given] + [name for name in given if name not in LABELS]
    return sorted(ordered, key=lambda name: name in costs)


def variety(texts: Sequence[str]) -> Figures:
    """What shows a collapse without any judge. Words are what whitespace separates."""
    written = [words for text in texts if (words := text.split())]
    grams = [list(zip(words, words[1:], words[2:], words[3:], strict=False)) for words in written]
    repeated = sum(len(own) - len(set(own)) for own in grams)
    return {
        "word_entropy": fmean(map(entropy, written)) if written else 0.0,
        "repeated_4grams": repeated / max(1, sum(map(len, grams))),
        "distinct": len(set(texts)) / len(texts),
        "empty": 1 - len(written) / len(texts),
    }


def judged(scores: Sequence[TextScore | None]) -> Figures:
    """Gen. PPL and entropy, or neither where every text is empty."""
    if not any(scores):
        return {}
    metric = GenPerplexityAndEntropy(sync_on_compute=False)
    metric.update(scores)
    return {name: value.item() for name, value in metric.compute().items()}


def against_references(texts: Sequence[str], references: Sequence[str]) -> Figures:
    """Lower-cased corpus BLEU with effective order, and ROUGE F-measures with stemming, times 100."""
    from rouge_score.rouge_scorer import RougeScorer
    from rouge_score.tokenizers import DefaultTokenizer
    from sacrebleu.metrics import BLEU

    bleu = BLEU(lowercase=True, effective_order=True, force=True)
    figures: Figures = {"bleu": bleu.corpus_score(list(texts), [list(references)]).score}
    kinds = ["rouge1", "rouge2", "rougeL"]
    scorer = RougeScorer(kinds, tokenizer=DefaultTokenizer(use_stemmer=True))
    rouges = [scorer.score(reference, text) for text, reference in zip(texts, references, strict=True)]
    figures |= {kind: 100 * fmean(rouge[kind].fmeasure for rouge in rouges) for kind in kinds}
    return figures | {"bleu_signature": str(bleu.get_signature())}
