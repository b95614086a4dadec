"""Files with one text for each row, as commands read and write them. Both sides take a name to mean the same."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from elf_lightning.data.reading.columns import checked, has_columns, pick
from elf_lightning.data.reading.lines import COMPRESSIONS, aligned_lines, require_file, suffix_of
from elf_lightning.data.reading.tables import JSON_SUFFIXES, is_table, read_table
from elf_lightning.runtime.errors import ElfError, require


def read_texts(path: Path, column: str | None, default_column: str, keep_spaces: bool = False) -> list[str]:
    """One text for each row of a table or each line of a plain file. A blank one is "", and keeps its place.

    A stated `column` makes any file a table, so it is used or refused. `keep_spaces` keeps those that end a line.
    """
    wanted = [column or default_column]
    with _rereadable(path) as file:
        if column or is_table(file) or _holds_json_lines(file, default_column):
            return [pick(record, wanted, f"{file}, {where}")[0] for where, record in read_table(file, wanted)]
        lines = enumerate(aligned_lines(file, keep_spaces), 1)
        return [checked(line, f"{file}, line {number}") for number, line in lines]


def writes_json_lines(path: Path | None) -> bool:
    """Whether an output of this name is JSON Lines. Any other, and standard output, gets one text on each line."""
    if path is None:
        return False
    is_json = path.suffix.lower() in JSON_SUFFIXES
    require(
        is_json or not (is_table(path) or path.suffix.lower() in COMPRESSIONS),
        f"Cannot write {path}: outputs are JSON Lines (.jsonl) or plain lines (such as .txt), "
        "not tables or compressed files.",
    )
    return is_json


def one_line(text: str) -> str:
    """For plain output. Whatever some reader takes for a line's end becomes a space, which changes no score."""
    return " ".join(filter(None, text.splitlines()))


def _holds_json_lines(path: Path, column: str) -> bool:
    """For a name that does not tell: a pipe full of JSON objects, or a file in which each one has this column."""
    if suffix_of(path) != ".txt" and next(filter(None, aligned_lines(path)), "").startswith("{"):
        with suppress(ElfError):
            has_column = [has_columns(record, [column]) for _, record in read_table(path, [column])]
            return all(has_column) or not suffix_of(path)
    return False


@contextmanager
def _rereadable(path: Path) -> Iterator[Path]:
    """The file itself, or a copy of what a pipe holds. Errors name the pipe."""
    require_file(path)
    if path.is_file():
        yield path
        return
    with TemporaryDirectory() as folder:
        copy = Path(folder, path.name)
        with path.open("rb") as pipe, copy.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        try:
            yield copy
        except ElfError as error:
            raise ElfError(str(error).replace(str(copy), str(path))) from error
