"""Files of lines: the one place where users' bytes become text."""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import groupby, islice
from pathlib import Path
from typing import Any, BinaryIO

from elf_lightning.runtime.errors import ElfError, first_line, require
from elf_lightning.runtime.limits import ROW_CHARACTERS

#: fsspec's name for each. Archives are not among them, since it would read only their first member.
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd"}
_PART_CHARACTERS = 1_000_000


def suffix_of(path: Path) -> str:
    """The suffix that says what a file holds: ".csv" for a.CSV and for a.csv.gz."""
    return (Path(path.stem) if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


def require_file(path: Path) -> None:
    require(not path.is_dir(), f"{path} is a folder, not a file.")
    require(path.exists(), f"{path} does not exist.")


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """The file's content, decompressed if its name says so."""
    from fsspec.compression import compr

    require_file(path)
    with path.open("rb") as file:
        try:
            yield compr[COMPRESSIONS.get(path.suffix.lower())](file, mode="rb")
        except ElfError:
            raise
        except Exception as error:  # each codec, and Parquet, has errors of its own
            raise ElfError(f"{path} cannot be read as a {path.suffix} file: {first_line(error)}") from error


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def is_text(text: str) -> bool:
    """False for what other encodings and binary files leave behind: undecoded bytes and NULs."""
    return "\0" not in text and _is_unicode(text)


def _read(path: Path, most: int, newline: str | None = None) -> Iterator[tuple[int, str]]:
    """Numbered lines with their "\\n". A line of more than `most` characters comes in several parts."""
    number = 1
    # Bad bytes are escaped rather than raised on, since only then is their line known.
    with open_bytes(path) as content, io.TextIOWrapper(content, "utf-8-sig", "surrogateescape", newline) as file:
        while line := file.readline(most):
            # A stray NUL spoils only its row. UTF-16 has one in every other byte.
            if not _is_unicode(line) or line.count("\0") > 1 + len(line) // 4:
                raise ElfError(f"{path}, line {number}: this is not UTF-8 text. Save the file as UTF-8.")
            yield number, line
            number += line.endswith("\n")


def too_long(place: str) -> ElfError:
    return ElfError(f"{place}: one row may hold at most {ROW_CHARACTERS:,} characters.")


def read_lines(path: Path, newline: str | None = None) -> Iterator[str]:
    """Each line with its "\\n". `newline` is as for `open`."""
    for number, line in _read(path, ROW_CHARACTERS + 1, newline):
        if len(line) > ROW_CHARACTERS:
            raise too_long(f"{path}, line {number}")
        yield line


def aligned_lines(path: Path, keep_spaces: bool = False) -> Iterator[str]:
    """The lines as `wc -l` counts them, without trailing white space. A CR ends a line only where there is no LF."""
    for number, line in enumerate(read_lines(path, newline="\n")):
        has_no_lf = number == 0 and not line.endswith("\n")
        for part in line.removesuffix("\r").split("\r") if has_no_lf else [line]:
            yield part.rstrip("\r\n" if keep_spaces and not part.isspace() else None)


def read_parts(path: Path) -> Iterator[str]:
    """The whole text, in parts of at most one line and a million characters."""
    return (line for _, line in _read(path, _PART_CHARACTERS))


def read_documents(path: Path, whole_file: bool) -> Iterator[tuple[int, str]]:
    """The documents of a plain text file: the file itself, else its blocks between blank lines, else its lines.

    Each comes with its first line's number. One of more than a million characters comes in parts, cut between words.
    """
    by_line = not whole_file and not _has_blocks(path)
    parts: list[str] = []
    size, first = 0, 1
    for number, line in _read(path, _PART_CHARACTERS):
        parts.append(line)
        size += len(line)
        if size >= _PART_CHARACTERS or (not whole_file and line.endswith("\n") and (by_line or line.isspace())):
            text, rest = "".join(parts), ""
            if not line.endswith("\n") and " " in line:
                text, rest = text.rsplit(" ", 1)
            yield first, text
            parts, size, first = [rest], len(rest), number + line.endswith("\n")
    yield first, "".join(parts)


def _has_blocks(path: Path) -> bool:
    blocks = (lines for is_blank, lines in groupby(read_parts(path), str.isspace) if not is_blank)
    return len(list(islice(blocks, 2))) == 2


def json_line(record: Mapping[str, Any]) -> str:
    line = json.dumps(record, ensure_ascii=False, default=str)  # such as a date from a Parquet file
    # Some readers end a line at these three, which JSON itself leaves bare.
    return line.translate({c: f"\\u{c:04x}" for c in (0x85, 0x2028, 0x2029)}) + "\n"
