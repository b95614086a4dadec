"""`elf frontier`: several runs on one plot and in one table."""

from collections.abc import Sequence
from pathlib import Path

from elf_lightning.commands import quiet_transformers
from elf_lightning.commands.parser import CommandParser
from elf_lightning.commands.score import add_texts, read_named_texts
from elf_lightning.evaluation.reports.comparison import compare
from elf_lightning.evaluation.reports.runs import find_runs, is_report
from elf_lightning.runtime.errors import require


def parser(command: str) -> CommandParser:
    parser = CommandParser(
        command, "Compare runs: their frontiers, quality against passes and seconds, and what they cost."
    )
    parser.add_argument(
        "runs",
        nargs="+",
        type=Path,
        metavar="RUN",
        help="A run's folder, a folder of runs, or another system's outputs as JSON Lines with a `generated` column. "
        "Runs that differ only in their seed are averaged.",
    )
    parser.add_argument(
        "--entropy", nargs="+", action="extend", type=float, default=[], help="The entropies to compare Gen. PPL at."
    )
    add_texts(parser, "train", "What the other systems were trained on. Their outputs are checked for copying it.")
    parser.add_argument("--output", type=Path, default=Path("runs/comparison"), help="Default: runs/comparison.")
    return parser


def main(command: str, arguments: Sequence[str]) -> None:
    options, _ = parser(command).read(arguments)
    others = [path for path in options.runs if not is_report(path)]
    runs = find_runs([path for path in options.runs if path not in others])
    require(runs, "Name at least one run: the outputs are scored as it was. `elf score` scores a file on its own.")
    require(others or not options.train, "--train is for other systems' outputs. A run checks its own.")
    quiet_transformers(
        bool(others and any(run.report.protocol.judge or run.report.protocol.fidelity_judge for run in runs))
    )
    print(compare(runs, options.output, others, options.entropy, read_named_texts(options, "train")))
