"""Outputs against their references: BLEU, chrF, ROUGE, and whether two systems differ by more than chance."""

from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import regex
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest

from elf_lightning.core.answers import AnswerRule
from elf_lightning.evaluation.metrics.exact_match import exact_match, is_right
from elf_lightning.evaluation.metrics.scores import UNSPACED, Figures, nfc, split_words

_ROUGES = ["rouge1", "rouge2", "rougeL"]
#: A tenth of the words of an English text, and hardly any of another language.
_ENGLISH_WORDS = {"the", "and", "with", "that", "this", "from"}


class Interval(NamedTuple):
    """A score, half the width of its 95% interval, and the p-value of its difference from the first system's."""

    score: float
    margin: float
    p_value: float | None


def against_references(texts: Sequence[str], *references: Sequence[str], answer: AnswerRule | None = None) -> Figures:
    """Each of `references` holds one reference for each text. All figures are between 0 and 100."""
    figures = exact_match(texts, references, answer)
    texts, *columns = (tuple(map(nfc, column)) for column in (texts, *references))
    for name, metric in _metrics(columns).items():
        figures[name] = metric.corpus_score(list(texts), columns).score
        figures[f"{name}_signature"] = str(metric.get_signature())
    rouges, signature = _rouges(texts, *columns)
    return figures | {kind: fmean(row[kind] for row in rouges) for kind in _ROUGES} | {"rouge_signature": signature}


def each_against_references(
    texts: Sequence[str], *references: Sequence[str], answer: AnswerRule | None = None
) -> list[Figures]:
    """The same figures for each text alone. Words are split as they are for the whole set."""
    texts, *columns = (tuple(map(nfc, column)) for column in (texts, *references))
    metrics = _metrics(columns)
    return [
        {"exact_match": 100.0 * is_right(text, row, answer)}
        | {name: metrics[name].sentence_score(text, row).score for name in ("bleu", "chrf")}
        | rouges
        for rouges, text, *row in zip(_rouges(texts, *columns)[0], texts, *columns, strict=True)
    ]


def paired_bootstrap(systems: Sequence[Sequence[str]], references: Sequence[str]) -> list[dict[str, Interval]]:
    """BLEU and chrF of each system, over the same 1,000 resamples of the rows."""
    intervals: list[dict[str, Interval]] = [{} for _ in systems]
    named: list[tuple[str, Sequence[str]]] = [(str(i), list(map(nfc, texts))) for i, texts in enumerate(systems)]
    references = list(map(nfc, references))
    for name, metric in _metrics([references]).items():
        if name != "bleu_cased":
            _, results = PairedTest(named, {name: metric}, [list(references)], test_type="bs")()
            column: Any = list(results.values())[-1]
            for of_system, result in zip(intervals, column, strict=True):
                # sacrebleu calls a difference of exactly 0 significant, since no resample exceeds it.
                is_tied = result.p_value is not None and result.score == column[0].score
                of_system[name] = Interval(result.score, float(result.ci), 1.0 if is_tied else result.p_value)
    return intervals


def paired_exact_match(
    systems: Sequence[Sequence[str]], references: Sequence[str], answer: AnswerRule
) -> list[dict[str, Interval]]:
    """As `paired_bootstrap`, for a task with one right answer."""
    rows = (zip(texts, references, strict=True) for texts in systems)
    right = 100.0 * np.array([[is_right(text, [reference], answer) for text, reference in row] for row in rows])
    rng, count = np.random.default_rng(0), len(references)
    scores, resampled = (
        right.mean(1),
        np.array([right[:, rng.integers(count, size=count)].mean(1) for _ in range(1000)]),
    )
    margins, differences = np.ptp(np.percentile(resampled, [2.5, 97.5], axis=0), axis=0) / 2, scores - scores[0]
    by_chance = np.abs(resampled - resampled[:, :1] - differences) >= np.abs(differences)
    p_values = [None, *((1 + by_chance.sum(0)[1:]) / (1 + len(resampled))).tolist()]
    return [{"exact_match": Interval(*row)} for row in zip(scores.tolist(), margins.tolist(), p_values, strict=True)]


def _metrics(references: Sequence[Sequence[str]]) -> dict[str, Any]:
    # sacrebleu's usual tokenizer would take a whole Chinese or Thai sentence for one word.
    sample = " ".join(references[0][:1000])
    tokenize = "zh" if _share(r"\p{Han}", sample) > 0.7 else "char" if _share(UNSPACED, sample) > 0.3 else "13a"
    options: dict[str, Any] = {"effective_order": True, "force": True, "tokenize": tokenize}
    return {"bleu": BLEU(lowercase=True, **options), "bleu_cased": BLEU(**options), "chrf": CHRF()}


def _share(characters: str, text: str) -> float:
    """Of the text's letters."""
    letters = regex.sub(r"\P{L}", "", text)
    return len(regex.findall(f"[{characters}]", letters)) / max(1, len(letters))


class _AnyScript:
    def tokenize(self, text: str) -> list[str]:
        return [word for word in split_words(text.casefold(), punctuation_apart=True) if regex.match(r"\w", word)]


def _is_english(references: Sequence[str]) -> bool:
    """Whether words with letters beyond a to z are as rare as foreign names and loan words are in English."""
    words = _AnyScript().tokenize(" ".join(references))
    foreign, english = sum(not word.isascii() for word in words), sum(word in _ENGLISH_WORDS for word in words)
    return foreign <= 3 * english + len(words) / 100


@lru_cache(maxsize=1)  # a set's figures and those of its texts are asked for in turn
def _rouges(texts: tuple[str, ...], *references: tuple[str, ...]) -> tuple[list[Figures], str]:
    """rouge-score's tokenizer gives the published figures, but keeps only a to z and digits. It serves English."""
    from rouge_score.rouge_scorer import RougeScorer  # brings in nltk, which takes a second
    from rouge_score.tokenizers import DefaultTokenizer

    is_english = _is_english([reference for column in references for reference in column])
    any_script = RougeScorer(_ROUGES, tokenizer=_AnyScript())
    latin = RougeScorer(_ROUGES, tokenizer=DefaultTokenizer(use_stemmer=True)) if is_english else any_script
    rouges = [
        (any_script if _share(r"^\x00-\u024f", " ".join(row)) > 0.1 else latin).score_multi(row, text)
        for text, *row in zip(texts, *references, strict=True)
    ]
    figures = [{kind: 100.0 * rouge[kind].fmeasure for kind in _ROUGES} for rouge in rouges]
    return figures, "words:english|stemmed:yes" if is_english else "words:any|stemmed:no"
