"""What a changed fact does to fidelity and to BLEU: python benchmarks/fidelity.py REFERENCES [--judge MODEL]."""

import argparse
import re
from pathlib import Path

from elf_lightning.evaluation.metrics.fidelity import FidelityJudge
from elf_lightning.evaluation.metrics.references import against_references
from elf_lightning.evaluation.metrics.scores import FIDELITY_JUDGE, verdict_shares
from elf_lightning.evaluation.outputs import best_device, read_column

NUMBER, VERB = re.compile(r"\b\d+\b"), re.compile(r"\b(is|are|was|were|will)\b")
NEGATION = re.compile(r"\b(not|no|never)\b|n['\u2019]t\b", re.IGNORECASE)
MOST_WORDS = 25


def changes(references: list[str]) -> dict[str, list[str]]:
    half = len(references) // 2
    return {
        "Unchanged": references,
        "The first number, plus 3": [NUMBER.sub(lambda n: str(int(n[0]) + 3), text, 1) for text in references],
        "A negation": [VERB.sub(r"\1 not", text, 1) for text in references],
        "Another row's": references[half:] + references[:half],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("references", type=Path, help="English sentences: plain lines, or a table.")
    parser.add_argument("--column")
    parser.add_argument("--judge", default=FIDELITY_JUDGE)
    parser.add_argument("--count", type=int, default=100, help="How many of the short ones with a number and a verb.")
    options = parser.parse_args()
    references = [
        text
        for text in read_column(options.references, options.column, "target")
        if NUMBER.search(text) and VERB.search(text) and not NEGATION.search(text) and len(text.split()) <= MOST_WORDS
    ][: options.count]
    judge = FidelityJudge(options.judge)
    print(f"| {len(references)} references | BLEU | Entailed | Contradicted |\n|---|---|---|---|")
    for name, texts in changes(references).items():
        shares = verdict_shares(judge.score([[text] for text in references], texts, best_device()))
        cells = [against_references(texts, references)["bleu"], *shares.values()]
        print(f"| {name} | {' | '.join(f'{cell:.1f}' for cell in cells)} |", flush=True)
