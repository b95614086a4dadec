"""`elf compare`: a set of experiments over seeds, from training to the comparison."""

import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from elf_lightning.commands.parser import CommandParser
from elf_lightning.commands.progress import Plan, Progress, has_weights, plan, request_of
from elf_lightning.commands.sets import SCORING, SeededRun, known_sets, read_set
from elf_lightning.evaluation.reports.comparison import compare
from elf_lightning.evaluation.reports.grids import GridRun, compare_grid, conflict
from elf_lightning.evaluation.reports.report import Report
from elf_lightning.evaluation.reports.runs import STALE, load_run, over_training_seeds
from elf_lightning.runtime.errors import ElfError, require
from elf_lightning.runtime.locks import exclusive
from elf_lightning.runtime.signals import STOP_SIGNALS
from elf_lightning.stages.stage import LAST_REPORT
from elf_lightning.weights.checkpoints import last_student


def parser(command: str) -> CommandParser:
    parser = CommandParser(
        command,
        "Train a set of experiments over seeds, and compare them. The same command continues where it stopped. "
        "Any other flag goes to every command of the set.",
    )
    parser.add_argument("set", metavar="SET", help=f"A YAML file, or one of: {', '.join(known_sets())}.")
    parser.add_argument("--seeds", nargs="+", type=int, help="The training seeds. Default: the set's own.")
    parser.add_argument("--output", type=Path, help="Default: runs/ and the set's name.")
    parser.add_argument("--dry_run", action="store_true", help="Print the commands that are left, and run none.")
    return parser


def main(command: str, arguments: Sequence[str]) -> None:
    options, flags = parser(command).read_known(arguments)
    output = options.output or Path("runs", options.set if options.set in known_sets() else Path(options.set).stem)
    planned = list(read_set(options.set, options.seeds).over_seeds(output, flags))
    if options.dry_run:
        for run, (progress, stale, _) in _plans(planned):
            lines = [["mv", str(run.folder), str(_aside(run.folder))]] if stale else []
            lines += [["elf", *words] for words in run.commands[len(progress.commands) :]]
            print("".join(shlex.join(line) + "\n" for line in lines), end="")
        return
    require(
        all(os.environ.get(name, "1") == "1" for name in ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS")),
        "Start `elf compare` once, not once for each device. For several nodes, submit what --dry_run prints.",
    )
    with exclusive(output, "comparing", wait=False):
        failed: dict[Path, str] = {}
        for number, (run, left) in enumerate(_plans(planned), 1):
            if failed.keys() & run.needs or not _finish(run, left, f"[{number}/{len(planned)}]"):
                failed[run.folder] = run.name
        names = ", ".join(failed.values())
        faults = [f"These runs failed, and are not compared: {names}. The causes are above."] if failed else []
        if done := [run for run in planned if run.folder not in failed]:
            try:
                print("\n" + _comparison(done, output))
            except ElfError as error:
                faults.append(str(error))
    require(not faults, "\n".join(faults))


def _comparison(done: Sequence[SeededRun], output: Path) -> str:
    runs = [load_run(run.folder / str(Progress.load(run.folder).report), run.name) for run in done]
    if not done[0].settings:
        return compare(runs, output)
    seeds: dict[tuple[str, ...], list[Report]] = {}
    for seeded, run in zip(done, runs, strict=True):
        seeds.setdefault((seeded.entry, *seeded.settings.values()), []).append(run.report)
    grid = [
        GridRun(entry, dict(zip(done[0].settings, values, strict=True)), report)
        for (entry, *values), reports in seeds.items()
        for report in over_training_seeds(reports)
    ]
    # A grid may vary what makes runs incomparable, such as the length. Its own table says so.
    return "\n\n".join([*([] if conflict(grid) else [compare(runs, output)]), compare_grid(grid, output)])


def _plans(runs: Sequence[SeededRun]) -> Iterator[tuple[SeededRun, Plan]]:
    """Each plan is made only when its turn comes, since it depends on the weights of the runs before it."""
    trained_anew: set[Path] = set()
    for run in runs:
        left = plan(run, has_new_teacher=not trained_anew.isdisjoint(run.needs))
        if left.stale:
            print(f"{run.name} is stale: {left.stale}. Its old folder goes to {_aside(run.folder)}.", file=sys.stderr)
        elif left.rescored:
            print(f"{run.name} has stale scores: {left.rescored}. It keeps its weights.", file=sys.stderr)
        if left.stale or not (left.progress.commands or has_weights(run.folder)):
            trained_anew.add(run.folder)
        yield run, left


def _aside(folder: Path) -> Path:
    names = (folder.with_name(f"{folder.name}{STALE}{number}") for number in count(1))
    return next(name for name in names if not name.exists())


def _finish(run: SeededRun, left: Plan, place: str) -> bool:
    progress = left.progress
    if left.stale:
        with exclusive(run.folder, "training"):
            pass  # refuses to move a folder from under a running job
        run.folder.rename(_aside(run.folder))
    for words in run.commands[len(progress.commands) :]:
        print(f"\n{place} elf {shlex.join(words)}", flush=True)
        request = None
        with suppress(ElfError):  # the command names the cause
            request = request_of(words, run)  # beforehand, since a file may be edited while the run trains
        _pointer(words, run.folder).unlink(missing_ok=True)
        if not _run(words):
            return False
        pointer = _pointer(words, run.folder)
        report = pointer.parent / pointer.read_text(encoding="utf-8").strip() if pointer.is_file() else None
        relative = report.relative_to(run.folder).as_posix() if report else None
        progress = Progress([*progress.commands, words], [*progress.requests, request], relative)
        progress.save(run.folder)
    if progress.report is None:
        print(f"error: {run.folder} holds no evaluation. Is evaluation.num_samples 0?", file=sys.stderr)
    elif progress != Progress.load(run.folder):  # an earlier release's run gets its fingerprints
        progress.save(run.folder)
    return progress.report is not None


def _pointer(words: list[str], folder: Path) -> Path:
    """The file that names the report that a command ended with."""
    if words[0] in SCORING and "--raw_weights" in words:
        folder /= "raw_weights"
    return (last_student(folder) if words[0] == "distill" else folder) / LAST_REPORT


def _run(words: list[str]) -> bool:
    """In a process of its own, since Lightning starts the other devices' processes by repeating its command line."""
    received: list[int] = []
    with subprocess.Popen([sys.executable, "-P", "-m", "elf_lightning", *words]) as process:

        def pass_on(number: int, _: Any) -> None:
            received.append(number)
            process.send_signal(number)

        previous = {number: signal.signal(number, pass_on) for number in STOP_SIGNALS}
        try:
            status = process.wait()
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
    if stop := next((number for number in STOP_SIGNALS if number in received or status == 128 + number), None):
        sys.exit(128 + stop)  # the run has saved, and the rest of the set waits with it
    return status == 0
