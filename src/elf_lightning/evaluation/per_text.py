"""Each output beside its source, its references and its own scores, so that one can sort for the worst."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from elf_lightning.core.answers import AnswerRule
from elf_lightning.evaluation.metrics import scores
from elf_lightning.evaluation.metrics.references import each_against_references
from elf_lightning.evaluation.metrics.scores import Figures, Premise, TextScore, Verdict


@dataclass(frozen=True)
class OutputRows:
    """Columns of one length. There may be any number of columns of references, and `sources` may be empty."""

    ids: Sequence[int]
    texts: list[str]
    references: list[list[str]] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)

    def premises(self, premise: Premise) -> list[tuple[str, ...]]:
        """What each text may follow from."""
        return list(zip(*([self.sources] if premise == "source" else self.references), strict=True))


def per_text(
    rows: OutputRows, judged: Sequence[TextScore | None], verdicts: Sequence[Verdict], answer: AnswerRule | None
) -> list[Figures]:
    """One record for each output. Without their judges, `judged` and `verdicts` are empty."""
    columns = {"id": rows.ids, "source": rows.sources, "generated": rows.texts}
    columns |= {f"reference_{i}" if i > 1 else "reference": column for i, column in enumerate(rows.references, 1)}
    records = [{name: cells[i] for name, cells in columns.items() if cells} for i in range(len(rows.texts))]
    parts = [
        each_against_references(rows.texts, *rows.references, answer=answer) if rows.references else [],
        list(map(_of_verdict, verdicts)),
        [dict.fromkeys(["gen_ppl", "entropy"]) | scores.judged([score]) for score in judged],
        list(map(_of_words, rows.texts)),
    ]
    for part in filter(None, parts):
        for record, figures in zip(records, part, strict=True):
            record |= figures
    return records


def _of_verdict(verdict: Verdict) -> Figures:
    chances = {"entailment_probability": verdict.entailment, "contradiction_probability": verdict.contradiction}
    return scores.verdict_shares([verdict]) | chances


def _of_words(text: str) -> Figures:
    figures = scores.variety([text])
    return {name: figures[name] for name in ("word_entropy", "repeated_4grams")}
