"""`elf score`: figures for any system's outputs."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch

from elf_lightning.commands import Parser, quiet_transformers
from elf_lightning.data.tables import is_table, read_texts
from elf_lightning.errors import require
from elf_lightning.evaluation import scores
from elf_lightning.evaluation.judge import GPT2_LARGE, Judge


def main(command: str, arguments: Sequence[str]) -> None:
    parser = Parser(command, "Print one JSON object: Gen. PPL and entropy, or with --references BLEU and ROUGE.")
    parser.add_argument("file", type=Path, help="The outputs: JSON Lines, another table, or one text on each line.")
    parser.add_argument("--column", default="generated", help="Their column in a table. Default: generated.")
    parser.add_argument("--references", type=Path, metavar="FILE", help="One reference for each output.")
    parser.add_argument("--reference_column", default="target", help="Their column in a table. Default: target.")
    parser.add_argument("--judge", metavar="MODEL", help=f"A causal language model. Without references: {GPT2_LARGE}.")
    options = parser.parse_args(arguments)

    texts = read_texts(options.file, options.column)
    require(texts, f"{options.file} is empty.")
    figures: scores.Figures = {}
    if options.references:
        references = read_texts(options.references, options.reference_column)
        while references and not references[-1]:  # blank lines at a file's end are no references
            references.pop()
        while len(texts) > len(references) and not texts[-1] and not is_table(options.file):
            texts.pop()
        require(
            len(texts) == len(references),
            f"{options.file} has {len(texts)} outputs, but {options.references} has {len(references)} references: "
            f"line {min(len(texts), len(references)) + 1} has no partner.",
        )
        for line, (text, reference) in enumerate(zip(texts, references, strict=True), 1):
            require(reference or not text, f"{options.references}, line {line}: the reference is missing.")
        kept = [pair for pair in zip(texts, references, strict=True) if any(pair)]  # blank in both: a spacer
        require(kept, f"{options.references} is empty.")
        texts = [text for text, _ in kept]
        figures |= scores.against_references(texts, [reference for _, reference in kept])
    if options.judge or not options.references:
        require(any(texts), f"Every text in {options.file} is empty.")
        quiet_transformers()
        name = options.judge or GPT2_LARGE
        judged = Judge(name).score(texts, "cuda" if torch.cuda.is_available() else "cpu")
        figures |= scores.judged(judged) | {"judge": name, "scored_tokens": sum(s.targets for s in judged if s)}
    print(json.dumps(figures | {"samples": len(texts)} | scores.variety(texts)))
