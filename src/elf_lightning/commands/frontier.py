"""`elf frontier`: several runs on one plot and in one table."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from elf_lightning.atomic import write_text
from elf_lightning.commands import Parser
from elf_lightning.evaluation import plots, tables
from elf_lightning.evaluation.comparison import require_comparable
from elf_lightning.evaluation.report import REPORT, Report


def main(command: str, arguments: Sequence[str]) -> None:
    parser = Parser(command, "Compare runs: their frontiers, quality against steps and seconds, and what they cost.")
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help=f"A folder that holds a {REPORT}.")
    parser.add_argument("--entropy", nargs="+", type=float, default=[], help="The entropies to compare Gen. PPL at.")
    parser.add_argument("--output", type=Path, default=Path("runs/comparison"), help="Default: runs/comparison.")
    options = parser.parse_args(arguments)

    runs = list({run.resolve(): run for run in options.runs}.values())
    names = [run.resolve().name for run in runs]
    reports = [
        replace(Report.load(run), name=name if names.count(name) == 1 else str(run))
        for run, name in zip(runs, names, strict=True)
    ]
    require_comparable(reports)
    parts = [tables.runs_table(reports)]
    if reports[0].protocol.judge:
        parts.append(
            tables.matched_table(reports, options.entropy) or "No curve has two sound points to match entropy on."
        )
    if any("steps" in report.varied for report in reports):
        parts.append(tables.steps_table(reports))
    figures, text = plots.draw(reports), "\n\n".join(parts)
    plots.save(figures, options.output)
    write_text(options.output / "comparison.md", text + "\n")
    print(f"{text}\n\nPlots: {', '.join(str(options.output / f'{name}.png') for name in figures)}")
