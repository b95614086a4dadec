"""Writing a file or a folder so that a crash leaves either the old content or the new."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` once it is whole and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.tmp")  # beside it: a rename is atomic only within a file system
    try:
        with unfinished.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Yield a folder that becomes `path` once it is whole and on the disk.

    A named `scratch` folder beside `path` survives a failure, so that a later call can continue the work in it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = None if scratch else Path(tempfile.mkdtemp(prefix=f".{path.name}.", dir=path.parent))
    unfinished = scratch or Path(temporary or "", "content")  # mkdtemp's own folder is closed to other users
    try:
        unfinished.mkdir(exist_ok=True)
        yield unfinished
        for written in filter(Path.is_file, unfinished.rglob("*")):
            with written.open("rb+") as file:
                os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        if temporary:
            shutil.rmtree(temporary)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())
