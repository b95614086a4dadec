"""From texts to figures."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any, Literal, NamedTuple

import regex

from elf_lightning.core.ngrams import repeated_4grams

GPT2_LARGE = "openai-community/gpt2-large"
FIDELITY_JUDGE = "MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli"
#: What an output should follow from.
Premise = Literal["reference", "source"]
#: MAUVE sees a text up to here. Longer texts are all cut in mid-sentence, so how they end cannot tell them apart.
FEATURE_TOKENS = 512
MAUVE_SCALING = 5
#: With fewer texts on either side, MAUVE has too few clusters to say anything.
MAUVE_TEXTS = 32
Figures = dict[str, Any]
LABELS = {
    "gen_ppl": "Gen. PPL",
    "entropy": "Entropy",
    "continuation_ppl": "PPL after its prompt",
    "other_prompt_ppl": "PPL after another",
    "mauve": "MAUVE",
    "mauve_spread": "MAUVE spread",
    "exact_match": "Exact match",
    "any_match": "Any candidate right",
    "bleu": "BLEU",
    "bleu_cased": "Cased BLEU",
    "chrf": "chrF",
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "rougeL": "ROUGE-L",
    "entailed": "Entailed",
    "contradicted": "Contradicted",
    "valid": "Valid share",
    "self_bleu": "Self-BLEU",
    "copied": "Copied",
    "word_entropy": "Word entropy",
    "repeated_4grams": "Repeated 4-grams",
    "distinct": "Distinct",
    "empty": "Empty",
    "passes": "Passes",
    "seconds_per_sample": "Seconds per sample",
}
#: The figures that depend on the judge.
JUDGED = ("gen_ppl", "entropy", "continuation_ppl", "other_prompt_ppl", "mauve", "mauve_spread")
#: Those that depend on the fidelity judge.
FIDELITY = ("entailed", "contradicted")
#: The scripts that put no spaces between words, as the inside of a character class.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_WORD = regex.compile(rf"[\S--[{UNSPACED}]]+|\S", regex.V1)
_WORD_OR_PUNCTUATION = regex.compile(rf"[\w--[{UNSPACED}]]+|\S", regex.V1)


class TextScore(NamedTuple):
    """A text's summed negative log-likelihood over `targets` tokens, and the entropy of its token counts.

    Attributes:
        features: What MAUVE compares: the judge's last hidden state, as an array.
    """

    nll: float
    targets: int
    entropy: float
    features: Any = None


class Verdict(NamedTuple):
    """The fidelity judge's likeliest label for an output (entailed, neutral or contradicted), and two probabilities."""

    label: str
    entailment: float
    contradiction: float


def verdict_shares(verdicts: Sequence[Verdict]) -> Figures:
    """From 0 to 100."""
    return {name: 100 * fmean(verdict.label == name for verdict in verdicts) for name in FIDELITY}


def evenly_spread(count: int, total: int) -> list[int]:
    """Up to `count` indices over the whole of `total` texts, since a file's start may differ from its rest."""
    return sorted({i * total // count for i in range(count)}) if total else []


def title(name: str) -> str:
    """A figure's heading. One of a user's own goes by its key."""
    return LABELS.get(name, name)


def in_order(names: Iterable[str]) -> list[str]:
    """Each name once: our figures of quality, then a user's own, then the costs."""
    given, costs = dict.fromkeys(names), ("passes", "seconds_per_sample")
    ordered = [name for name in LABELS if name in given] + [name for name in given if name not in LABELS]
    return sorted(ordered, key=lambda name: name in costs)


def entropy(items: Iterable[Any]) -> float:
    """Of the counts of the items, in nats."""
    counts = Counter(items)
    total = counts.total()
    return sum(count / total * math.log(total / count) for count in counts.values())


def nfc(text: str) -> str:
    """An accent may be a character of its own or a part of its letter. No figure tells the two apart."""
    return unicodedata.normalize("NFC", text)


def split_words(text: str, punctuation_apart: bool = False) -> list[str]:
    """What white space separates. In a script without spaces, each character is a word."""
    return (_WORD_OR_PUNCTUATION if punctuation_apart else _WORD).findall(nfc(text))


def variety(texts: Sequence[str]) -> Figures:
    """What shows a collapse without any judge."""
    written = [words for words in map(split_words, texts) if words]
    return {
        "word_entropy": fmean(map(entropy, written)) if written else 0.0,
        "repeated_4grams": repeated_4grams(written),
        "distinct": len(set(map(nfc, texts))) / len(texts),
        "empty": 1 - len(written) / len(texts),
    }


def perplexity(scores: Sequence[TextScore | None]) -> float:
    """Over the tokens of all texts together."""
    return math.exp(sum(score.nll for score in scores if score) / sum(score.targets for score in scores if score))


def judged(scores: Sequence[TextScore | None]) -> Figures:
    """Gen. PPL and entropy, or neither where every text is empty."""
    if not any(scores):
        return {}
    return {"gen_ppl": perplexity(scores), "entropy": fmean(score.entropy for score in scores if score)}
