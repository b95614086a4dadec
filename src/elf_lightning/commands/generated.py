"""Where `elf generate` puts its samples: plain lines, a table that keeps the input's columns, or a recording."""

import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from elf_lightning.data.reading.columns import GENERATED, fold, unused_name
from elf_lightning.data.reading.tables import JSON_SUFFIXES
from elf_lightning.data.reading.texts import TextRows, one_line
from elf_lightning.data.writing_tables import columns_of, table_writer
from elf_lightning.inference.sampling import Sample
from elf_lightning.inference.views.page import page

Write = Callable[[Sample], object]


@contextmanager
def lines_writer(file: Any) -> Iterator[Write]:
    """On a terminal a text keeps its line breaks. A file or a pipe gets one line for each."""
    joined: list[bool] = []

    def write(sample: Sample) -> None:
        line = sample.text if file.isatty() else one_line(sample.text)
        joined.append(line != sample.text)
        file.write(f"{line}\n" if file is sys.stdout else f"{line}\n".encode())

    yield write
    if any(joined):
        told = f"{sum(joined)} of {len(joined)} texts had their lines joined. --output FILE.jsonl keeps them."
        print(told, file=sys.stderr)


@contextmanager
def recording_writer(file: Any, suffix: str, title: str, source_of: Callable[[int], str]) -> Iterator[Write]:
    """A page or an animation of the samples' steps. It is written at the end, after an error too."""
    record = page
    if suffix == ".gif":
        from elf_lightning.inference.views.animation import animation as record  # matplotlib is slow to import

    paths: list[Any] = []
    try:
        yield lambda sample: paths.append(sample.steps)
    finally:
        if paths:
            file.write(record(title, paths, [source_of(path.index) for path in paths]))


class OutputRecords:
    """The table of outputs. `rows` has a `kind` of text, source or prompt, for `each` samples in a row."""

    def __init__(self, rows: TextRows, kind: str, each: int, suffix: str, trajectory: bool) -> None:
        self.rows, self.kind, self.each, self.suffix = rows, kind, each, suffix
        given, results = columns_of(rows.records), [GENERATED, *["trajectory"] * trajectory]
        self.new_names = {name: unused_name(name, given) for name in given if fold(name) in results}
        for name, new_name in self.new_names.items():
            warnings.warn(f"The input's column '{name}' is called '{new_name}' in the output.", stacklevel=1)
        given = [self.new_names.get(name, name) for name in given]
        self.added = ["id", GENERATED, *[kind] * bool(rows.texts), *["source_cut"] * (kind == "source"), *results[1:]]
        if given:  # JSON Lines has these keys whatever the input is
            taken = set(map(fold, given))
            self.added = [n for n in self.added if n not in taken] if suffix.lower() in JSON_SUFFIXES else results
        self.columns = given + self.added

    def record(self, sample: Sample) -> dict[str, Any]:
        row, rows = sample.index // self.each, self.rows
        cells = (
            {self.new_names.get(name, name): cell for name, cell in rows.records[row].items()} if rows.records else {}
        )
        values = {"id": sample.index, GENERATED: sample.text, self.kind: rows.texts[row] if rows.texts else None}
        values |= {"source_cut": sample.source_cut, "trajectory": sample.trajectory}
        return cells | {name: values[name] for name in self.added}

    @contextmanager
    def writer(self, file: Any) -> Iterator[Write]:
        types = {self.new_names.get(name, name): type_ for name, type_ in self.rows.arrow_types.items()}
        with table_writer(file, self.suffix, self.columns, types) as write:
            yield lambda sample: write([self.record(sample)])


@contextmanager
def keeping(output: Path | None) -> Iterator[Any]:
    """Write straight to a new file. One that exists is replaced only by a finished result, which grows beside it."""
    if output is None:
        yield sys.stdout
        return
    output = output.resolve()
    output.parent.mkdir(parents=True, exist_ok=True)
    beside = (output.with_name(f"{output.stem}.partial{number or ''}{output.suffix}") for number in count())
    path = next(name for name in beside if not name.exists()) if output.exists() else output
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    file = path.open("xb")
    try:
        with file:
            yield file
    except BaseException:
        if path.stat().st_size:
            print(f"\nThe finished samples are in {path}", file=sys.stderr)
        else:
            path.unlink()
        raise
    finally:
        signal.signal(signal.SIGTERM, previous)
    path.replace(output)
