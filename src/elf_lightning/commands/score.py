"""`elf score`: figures for any system's outputs."""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from jsonargparse import Namespace

from elf_lightning.commands import quiet_transformers
from elf_lightning.commands.parser import CommandParser
from elf_lightning.core.answers import AnswerRule
from elf_lightning.data.writing_tables import require_table_name, write_table
from elf_lightning.evaluation.metrics.exact_match import require_answers
from elf_lightning.evaluation.metrics.marks import marks
from elf_lightning.evaluation.metrics.references import against_references
from elf_lightning.evaluation.metrics.scores import (
    FIDELITY_JUDGE,
    GPT2_LARGE,
    MAUVE_TEXTS,
    Figures,
    Premise,
    Verdict,
    verdict_shares,
)
from elf_lightning.evaluation.outputs import Column, Scorer, best_device, read_column, read_rows
from elf_lightning.evaluation.per_text import OutputRows, per_text
from elf_lightning.runtime.errors import require

#: Flags that mean nothing without another.
_NEEDS = {"reference_column": "references", "answer": "references", "source_column": "sources"}
_NEEDS |= {"premise": "fidelity", "fidelity_judge": "fidelity"}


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
    add("--fidelity", action="store_true", help="Adds the shares of outputs that are entailed and contradicted.")
    add("--premise", choices=get_args(Premise), help="What the outputs should follow from. Default: reference.")
    add("--fidelity_judge", metavar="MODEL", help=f"An entailment model. Default: {FIDELITY_JUDGE}.")
    add("--sources", metavar="FILE", help="One for each output. Default: a `source` column of the other files.")
    add("--source_column", help="Their column in a table. Default: source.")
    add("--per_text", type=Path, metavar="FILE", help="Write each output's scores: .csv, .tsv, .jsonl or .parquet.")
    return parser


def main(command: str, arguments: Sequence[str]) -> None:
    options, _ = parser(command).read(arguments)
    for name, needed in _NEEDS.items():
        require(options[needed] or not options[name], f"--{name} needs --{needed}.")
    if options.per_text:
        _require_writable(options)
    rows = _read(options)
    real, train = read_named_texts(options, "real"), read_named_texts(options, "train")
    judge = options.judge or (None if (options.references or options.fidelity) and not real else GPT2_LARGE)
    judge = None if judge == "null" else judge
    require(not judge or any(rows.texts), f"Every text in {options.file} is empty.")
    quiet_transformers(bool(judge or options.fidelity))
    scorer = Scorer(judge, real, len(rows.texts), train)
    fidelity, verdicts = _fidelity(options, rows) if options.fidelity else ({}, [])
    judged = scorer.judge(rows.texts)
    figures = against_references(rows.texts, *rows.references, answer=options.answer) if rows.references else {}
    figures |= fidelity | scorer.score(rows.texts, judged) | ({"judge": judge} if judge else {})
    figures["samples"] = len(rows.texts)
    if real:
        if judge and "mauve" not in figures:
            warnings.warn(f"MAUVE needs {MAUVE_TEXTS} outputs and {MAUVE_TEXTS} real texts, or more.", stacklevel=1)
        marked = marks(figures, scorer.real, bool(options.answer))
        figures |= {"mauve": figures.get("mauve"), "collapsed": bool(marked), "marks": marked, "real": scorer.real}
    print(json.dumps(figures))
    if options.per_text:
        write_table(options.per_text, per_text(rows, judged, verdicts, options.answer))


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


def _require_writable(options: Namespace) -> None:
    table = options.per_text
    require_table_name(table)
    require(not table.is_dir(), f"--per_text {table} is a folder.")
    others = [file for name in ("references", "real", "train") for file in options[name] or ()]
    for file in filter(None, [options.file, options.sources, *others]):
        require(Path(file).resolve() != table.resolve(), f"--per_text would overwrite {file}, which is being read.")


def _read(options: Namespace) -> OutputRows:
    references = [Column(Path(file), options.reference_column, "target") for file in options.references or ()]
    sources = Column(Path(options.sources), options.source_column, "source") if options.sources else None
    by_source = options.premise == "source"
    require(references or by_source or not options.fidelity, "--fidelity needs --references, or --premise source.")
    with_sources = bool(by_source or options.per_text)
    rows = read_rows(Column(options.file, options.column, "generated"), references, sources, with_sources)
    require(any(rows.sources) or not by_source, "--premise source needs --sources, with texts in it.")
    if sources and not with_sources:
        warnings.warn("The sources are not used: they are for --premise source and --per_text.", stacklevel=1)
    for file, column in zip(references, rows.references, strict=True):
        require_answers(column, options.answer, str(file.path))
    return rows


def _fidelity(options: Namespace, rows: OutputRows) -> tuple[Figures, list[Verdict]]:
    from elf_lightning.evaluation.metrics.fidelity import (
        FidelityJudge,
    )  # torch takes seconds, which BLEU can do without

    judge = FidelityJudge(options.fidelity_judge or FIDELITY_JUDGE)
    premise: Premise = options.premise or "reference"
    verdicts = judge.score(rows.premises(premise), rows.texts, best_device())
    figures = judge.figures(verdicts, premise)
    if premise == "source" and rows.references:  # real summaries often say more than their sources
        figures["references"] = verdict_shares(judge.score(rows.premises(premise), rows.references[0], best_device()))
    return figures, verdicts
