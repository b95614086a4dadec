"""Files with one text for each row, as commands read them."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from elf_lightning.data.reading.columns import checked, has_columns, pick
from elf_lightning.data.reading.lines import aligned_lines, require_file, suffix_of
from elf_lightning.data.reading.tables import arrow_types, is_table, read_table
from elf_lightning.runtime.errors import ElfError


@dataclass(frozen=True)
class TextRows:
    """Texts, and where they come from a table, all the cells of their rows."""

    texts: list[str]
    records: list[Mapping[str, Any]] = field(default_factory=list)
    arrow_types: dict[str, Any] = field(default_factory=dict)


def read_texts(path: Path, column: str | None, default_column: str, keep_spaces: bool = False) -> list[str]:
    """One text for each row of a table or each line of a plain file. A blank one is "", and keeps its place.

    A stated `column` makes any file a table, so it is used or refused. `keep_spaces` keeps those that end a line.
    """
    return read_text_rows(path, column, default_column, keep_spaces, with_records=False).texts


def read_text_rows(
    path: Path, column: str | None, default_column: str, keep_spaces: bool = False, with_records: bool = True
) -> TextRows:
    """What `read_texts` gives, with the rest of a table."""
    wanted = [column or default_column]
    with _rereadable(path) as file:
        if not (column or is_table(file) or _holds_json_lines(file, default_column)):
            lines = enumerate(aligned_lines(file, keep_spaces), 1)
            return TextRows([checked(line, f"{file}, line {number}") for number, line in lines])
        texts = [
            pick(record, wanted, f"{file}, {where}")[0] for where, record in read_table(file, wanted, guarded=True)
        ]
        if not with_records:
            return TextRows(texts)
        return TextRows(texts, [record for _, record in read_table(file, wanted, whole=True)], arrow_types(file))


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
