"""Files of lines: the one place where users' bytes become text."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from elf_lightning.errors import ElfError, require
from elf_lightning.limits import ROW_CHARACTERS

_PIECE = 1_000_000


def require_file(path: Path) -> None:
    require(not path.is_dir(), f"{path} is a folder, not a file.")
    require(path.exists(), f"{path} does not exist.")


def is_text(text: str) -> bool:
    """False for what other encodings and binary files leave behind: undecoded bytes and NULs."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return "\0" not in text


def _read(path: Path, most: int) -> Iterator[tuple[int, str]]:
    """Numbered lines with their "\\n". A line of more than `most` characters comes in several parts."""
    require_file(path)
    number = 1
    # Bad bytes are escaped rather than raised on, since only then is their line known.
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        while line := file.readline(most):
            if not is_text(line):
                raise ElfError(f"{path}, line {number}: this is not UTF-8 text. Save the file as UTF-8.")
            yield number, line
            number += line.endswith("\n")


def too_long(path: Path | str, where: str) -> ElfError:
    return ElfError(f"{path}, {where}: one row may hold at most {ROW_CHARACTERS:,} characters.")


def read_lines(path: Path) -> Iterator[str]:
    """Each line with its "\\n"."""
    for number, line in _read(path, ROW_CHARACTERS + 1):
        if len(line) > ROW_CHARACTERS:
            raise too_long(path, f"line {number}")
        yield line


def read_documents(path: Path, whole_file: bool) -> Iterator[str]:
    """The documents of a plain text file: the file itself, else its blocks between blank lines, else its lines.

    A document of more than a million characters is handed on in parts, cut between words.
    """
    by_line = not whole_file and not _has_blocks(path)
    parts: list[str] = []
    size = 0
    for _, line in _read(path, _PIECE):
        parts.append(line)
        size += len(line)
        if size >= _PIECE or (not whole_file and line.endswith("\n") and (by_line or line.isspace())):
            text, rest = "".join(parts), ""
            if not line.endswith("\n") and " " in line:
                text, rest = text.rsplit(" ", 1)
            yield text
            parts, size = [rest], len(rest)
    yield "".join(parts)


def _has_blocks(path: Path) -> bool:
    seen_text = seen_gap = False
    for _, line in _read(path, _PIECE):
        if line.isspace():
            seen_gap = seen_text
        elif seen_gap:
            return True
        else:
            seen_text = True
    return False


def json_line(record: dict[str, Any]) -> str:
    # Some readers end a line at these three, which JSON itself leaves bare.
    return json.dumps(record, ensure_ascii=False).translate({c: f"\\u{c:04x}" for c in (0x85, 0x2028, 0x2029)}) + "\n"
