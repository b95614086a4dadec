"""`elf score`: figures for any system's outputs."""

import json
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import get_args

from jsonargparse import Namespace

from elf_lightning.commands import quiet_transformers
from elf_lightning.commands.parser import CommandParser
from elf_lightning.core.answers import AnswerRule
from elf_lightning.evaluation.metrics.exact_match import require_answers
from elf_lightning.evaluation.metrics.marks import marks
from elf_lightning.evaluation.metrics.references import against_references
from elf_lightning.evaluation.metrics.scores import GPT2_LARGE, MAUVE_TEXTS, Figures
from elf_lightning.evaluation.outputs import Scorer, aligned, in_rows_of, read_column
from elf_lightning.runtime.errors import require


def parser(command: str) -> CommandParser:
    parser = CommandParser(
        command, "Print one JSON object: Gen. PPL and entropy, or with --references exact match, BLEU, chrF and ROUGE."
    )
    add = parser.add_argument
    add("file", type=Path, help="The outputs: JSON Lines, another table, or one text on each line.")
    add("--column", help="Their column in a table. Default: generated.")
    add("--references", action="append", metavar="FILE", help="One for each output. May be repeated.")
    add("--reference_column", help="Their column in a table. Default: target.")
    add("--answer", choices=get_args(AnswerRule), help="What exact match compares: the text, or its final number.")
    add_texts(parser, "real", "Held-out real texts. Adds MAUVE and `collapsed`.")
    add_texts(parser, "train", "Training texts. Adds the share that copies them.")
    add("--judge", metavar="MODEL", help=f"A causal language model, or null. Without references: {GPT2_LARGE}.")
    return parser


def main(command: str, arguments: Sequence[str]) -> None:
    options, _ = parser(command).read(arguments)
    for name in "reference_column", "answer":
        require(options.references or not options[name], f"--{name} needs --references.")
    print(json.dumps(_figures(options)))


def add_texts(parser: CommandParser, name: str, meaning: str) -> None:
    """A flag for files of texts, and one for their column."""
    parser.add_argument(f"--{name}", action="append", metavar="FILE", help=meaning)
    parser.add_argument(f"--{name}_column", help="Their column in a table. Default: text.")


def read_named_texts(options: Namespace, name: str) -> list[str]:
    files, column = getattr(options, name) or [], getattr(options, f"{name}_column")
    require(files or not column, f"--{name}_column needs --{name}.")
    texts = [text for file in files for text in read_column(Path(file), column, "text")]
    require(not files or any(texts), f"Every text in {', '.join(files)} is empty.")
    return texts


def _figures(options: Namespace) -> Figures:
    texts = read_column(options.file, options.column, "generated")
    real, train = read_named_texts(options, "real"), read_named_texts(options, "train")
    figures: Figures = {}
    if options.references:
        files, column = list(map(Path, options.references)), options.reference_column
        in_order = partial(in_rows_of, files[0], column or "target")
        given = [(file, in_order(file, column or "target", read_column(file, column, "target"))) for file in files]
        texts, references = aligned(options.file, in_order(options.file, options.column or "generated", texts), given)
        for file, of_file in zip(files, references, strict=True):
            require_answers(of_file, options.answer, str(file))
        figures |= against_references(texts, *references, answer=options.answer)
    judge = options.judge or (None if options.references and not real else GPT2_LARGE)
    judge = None if judge == "null" else judge
    require(not judge or any(texts), f"Every text in {options.file} is empty.")
    quiet_transformers(bool(judge))
    scorer = Scorer(judge, real, len(texts), train)
    figures |= scorer.score(texts) | ({"judge": judge} if judge else {}) | {"samples": len(texts)}
    if real:
        if judge and "mauve" not in figures:
            warnings.warn(f"MAUVE needs {MAUVE_TEXTS} outputs and {MAUVE_TEXTS} real texts, or more.", stacklevel=1)
        marked = marks(figures, scorer.real, bool(options.answer))
        figures |= {"mauve": figures.get("mauve"), "collapsed": bool(marked), "marks": marked, "real": scorer.real}
    return figures
