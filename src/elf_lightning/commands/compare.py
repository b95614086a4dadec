"""`elf compare`: a set of experiments over seeds, from training to the comparison."""

import json
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from elf_lightning.commands import Parser
from elf_lightning.commands.sets import SCORING, SeededRun, known_sets, read_set
from elf_lightning.evaluation.reports.report import REPORT
from elf_lightning.evaluation.reports.runs import load_run
from elf_lightning.runtime.atomic import write_text
from elf_lightning.runtime.errors import ElfError, require
from elf_lightning.runtime.locks import exclusive
from elf_lightning.runtime.signals import STOP_SIGNALS
from elf_lightning.weights.students import last_student

_PROGRESS = "progress.json"


def main(command: str, arguments: Sequence[str]) -> None:
    parser = Parser(
        command,
        "Train a set of experiments over seeds, and compare them. The same command continues where it stopped. "
        "Any other flag goes to every command of the set.",
    )
    parser.add_argument("set", metavar="SET", help=f"A YAML file, or one of: {', '.join(known_sets())}.")
    parser.add_argument("--seeds", nargs="+", type=int, help="The training seeds. Default: the set's own.")
    parser.add_argument("--output", type=Path, help="Default: runs/ and the set's name.")
    parser.add_argument("--dry_run", action="store_true", help="Print the commands that are left, and run none.")
    options, flags = parser.parse_known_args(arguments)
    output = options.output or Path("runs", options.set if options.set in known_sets() else Path(options.set).stem)
    planned = list(read_set(options.set, options.seeds).over_seeds(output, flags))
    if options.dry_run:
        print("".join(f"elf {shlex.join(words)}\n" for run in planned for words in _left(run)), end="")
        return
    require(
        all(os.environ.get(name, "1") == "1" for name in ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS")),
        "Start `elf compare` once, not once for each device. For several nodes, submit what --dry_run prints.",
    )
    with exclusive(output, "comparing", wait=False):
        failed: dict[Path, str] = {}
        for number, run in enumerate(planned, 1):
            if failed.keys() & run.needs or not _finish(run, f"[{number}/{len(planned)}]"):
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
    from elf_lightning.evaluation.reports.comparison import compare  # takes a second, which `--help` can do without

    return compare([load_run(run.folder / _progress(run.folder)["report"], run.name) for run in done], output)


def _progress(folder: Path) -> dict[str, Any]:
    file = folder / _PROGRESS
    return json.loads(file.read_text(encoding="utf-8")) if file.is_file() else {}


def _left(run: SeededRun) -> list[list[str]]:
    """The commands from the first one on that has not succeeded in these very words, on these very teachers."""
    progress = _progress(run.folder)
    if progress.get("needs") != list(map(_progress, run.needs)):
        return run.commands
    done = progress["commands"]
    if done == run.commands and (run.folder / progress["report"]).is_file():
        return []
    is_begun = len(done) < len(run.commands) and done == run.commands[: len(done)]
    return run.commands[len(done) * is_begun :]


def _finish(run: SeededRun, place: str) -> bool:
    left = _left(run)
    for count, words in enumerate(left, len(run.commands) - len(left) + 1):
        print(f"\n{place} elf {shlex.join(words)}", flush=True)
        if not _run(words):
            return False
        latest = _report_of(words[0], run.folder)
        if not latest and count == len(run.commands):
            print(f"error: {run.folder} holds no evaluation. Is evaluation.num_samples 0?", file=sys.stderr)
            return False
        report = latest and latest.relative_to(run.folder).as_posix()
        progress = {"commands": run.commands[:count], "needs": list(map(_progress, run.needs)), "report": report}
        write_text(run.folder / _PROGRESS, json.dumps(progress, indent=2) + "\n")
    return True


def _report_of(command: str, folder: Path) -> Path | None:
    """The evaluation that a command ended with. Where it found its work done, that is the latest of its kind."""
    homes = [last_student(folder) if command == "distill" else folder]
    homes += folder.glob("evaluations/*") if command in SCORING else ()
    reports = (file for home in homes for file in home.glob(f"samples/*/{REPORT}"))
    own = (file for file in reports if file.parent.name.startswith("test-") == (command == "test"))
    return max(own, key=lambda file: file.stat().st_mtime, default=None)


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
