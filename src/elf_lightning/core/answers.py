"""Tasks with one right answer: what a text's answer is, and which answer most candidates give."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import Literal

#: What counts as a text's answer: all of it, or its final number.
AnswerRule = Literal["text", "number"]
_MARKER = re.compile(r"####|answer is|answer:", re.IGNORECASE)
# A minus right after a word, a number or a bracket subtracts, and is no sign.
_NUMBER = re.compile(r"(?:(?<![\w)])([-\u2212])[$€£]?)?(\d[\d,]*(?:\.\d+)?|(?<![\w.])\.\d+)")


def answer_rule(answer: AnswerRule | None, quality: str | None) -> AnswerRule | None:
    """From `evaluation.answer` and `evaluation.quality`. None for a task with many right outputs."""
    return answer or ("text" if quality == "exact_match" else None)


def answer_of(text: str, rule: AnswerRule | None) -> str | Decimal | None:
    """What is compared, or None where a text gives no answer. The text is only read, and never run."""
    if rule != "number":
        return " ".join(unicodedata.normalize("NFC", text).split()) or None
    *before, after_marker = _MARKER.split(text)
    numbers = (_NUMBER.findall(after_marker)[:1] if before else []) or _NUMBER.findall(text)
    if not numbers:
        return None
    sign, digits = numbers[-1]
    return Decimal("-" * bool(sign) + digits.replace(",", ""))


def majority(candidates: Sequence[str], rule: AnswerRule) -> int:
    """The index of the first text with the most frequent answer. A text without an answer has no vote."""
    answers = [answer_of(text, rule) for text in candidates]
    votes = Counter(answer for answer in answers if answer is not None)
    return answers.index(votes.most_common(1)[0][0]) if votes else 0
