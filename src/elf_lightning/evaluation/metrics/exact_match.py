"""Whether outputs give their references' answers."""

from collections.abc import Sequence
from statistics import fmean

from elf_lightning.core.answers import AnswerRule, answer_of
from elf_lightning.evaluation.metrics.scores import Figures
from elf_lightning.runtime.errors import require


def require_answers(references: Sequence[str], rule: AnswerRule | None, name: str) -> None:
    """No output could match a reference that has no number."""
    for row, reference in enumerate(references if rule == "number" else (), 1):
        has_number = answer_of(reference, rule) is not None
        require(has_number, f"{name}, reference {row}: there is no number to compare in {reference[-80:]!r}.")


def is_right(text: str, references: Sequence[str], rule: AnswerRule | None) -> bool:
    answer = answer_of(text, rule)
    return answer is not None and any(answer == answer_of(reference, rule) for reference in references)


def exact_match(texts: Sequence[str], references: Sequence[Sequence[str]], rule: AnswerRule | None) -> Figures:
    """Each of `references` holds one reference for each text."""
    share = fmean(is_right(text, row, rule) for text, *row in zip(texts, *references, strict=True))
    return {"exact_match": 100 * share, "exact_match_signature": f"answer:{rule or 'text'}"}


def any_match(candidates: Sequence[Sequence[str]], references: Sequence[str], rule: AnswerRule | None) -> float:
    """How often one of a row's candidates is right, from 0 to 100: the field's pass@k."""
    rows = zip(candidates, references, strict=True)
    return 100 * fmean(any(is_right(text, [reference], rule) for text in texts) for texts, reference in rows)
