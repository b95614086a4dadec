"""`elf score`: figures for any system's outputs."""

import json
import warnings
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from elf_lightning.commands import Parser, quiet_transformers
from elf_lightning.errors import require
from elf_lightning.evaluation.scores import GPT2_LARGE, Figures


def main(command: str, arguments: Sequence[str]) -> None:
    parser = Parser(command, "Print one JSON object: Gen. PPL and entropy, or with --references BLEU, chrF and ROUGE.")
    add = parser.add_argument
    add("file", type=Path, help="The outputs: JSON Lines, another table, or one text on each line.")
    add("--column", help="Their column in a table. Default: generated.")
    add("--references", type=Path, action="append", metavar="FILE", help="One for each output. May be repeated.")
    add("--reference_column", help="Their column in a table. Default: target.")
    add("--real", type=Path, action="append", metavar="FILE", help="Held-out real texts. Adds MAUVE and `collapsed`.")
    add("--real_column", help="Their column in a table. Default: text.")
    add("--train", type=Path, action="append", metavar="FILE", help="Training texts. Adds the share that copies them.")
    add("--train_column", help="Their column in a table. Default: text.")
    add("--judge", metavar="MODEL", help=f"A causal language model, or null. Without references: {GPT2_LARGE}.")
    options = parser.parse_args(arguments)
    for files, column in ("references", "reference_column"), ("real", "real_column"), ("train", "train_column"):
        require(getattr(options, files) or not getattr(options, column), f"--{column} needs --{files}.")
    print(json.dumps(_figures(options)))


def _figures(options: Namespace) -> Figures:
    # Imported here, so that `--help` answers at once.
    from elf_lightning.evaluation.marks import marks
    from elf_lightning.evaluation.outputs import Scorer, aligned, read_column
    from elf_lightning.evaluation.realism import MAUVE_TEXTS
    from elf_lightning.evaluation.references import against_references

    def read_all(files: list[Path] | None, column: str | None) -> list[str]:
        texts = [text for file in files or [] for text in read_column(file, column, "text")]
        require(not files or any(texts), f"Every text in {', '.join(map(str, files or []))} is empty.")
        return texts

    texts = read_column(options.file, options.column, "generated")
    real, train = read_all(options.real, options.real_column), read_all(options.train, options.train_column)
    figures: Figures = {}
    if options.references:
        given = [(file, read_column(file, options.reference_column, "target")) for file in options.references]
        texts, references = aligned(options.file, texts, given)
        figures |= against_references(texts, *references)
    judge = options.judge or (None if options.references and not real else GPT2_LARGE)
    judge = None if judge == "null" else judge
    require(not judge or any(texts), f"Every text in {options.file} is empty.")
    quiet_transformers(bool(judge))
    scorer = Scorer(judge, real, len(texts), train)
    figures |= scorer.score(texts) | ({"judge": judge} if judge else {}) | {"samples": len(texts)}
    if real:
        if judge and "mauve" not in figures:
            warnings.warn(f"MAUVE needs {MAUVE_TEXTS} outputs and {MAUVE_TEXTS} real texts, or more.", stacklevel=1)
        found = marks(figures, scorer.real)
        figures |= {"mauve": figures.get("mauve"), "collapsed": bool(found), "marks": found, "real": scorer.real}
    return figures
