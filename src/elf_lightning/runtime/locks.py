"""Keeping two jobs from writing to one folder."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from elf_lightning.runtime.errors import ElfError

_QUIET_SECONDS = 10.0


@contextmanager
def exclusive(folder: Path, doing: str, wait: bool = False, lock: Path | None = None) -> Iterator[None]:
    """Hold `folder` for this job alone. The system frees the lock however the job ends.

    Args:
        doing: What a holder does, as in "Another job is {doing} in {folder}".
        wait: Wait for the holder, however long it takes, instead of raising `ElfError`.
        lock: The lock's file, for a folder that must not exist yet. By default it is `.lock` in the folder.
    """
    lock = lock or folder / ".lock"
    lock.parent.mkdir(parents=True, exist_ok=True)
    # On a file system without locks, filelock takes the file's existence as the lock, and a kill leaves that behind.
    busy = f"Another job is {doing} in {folder}. If none is, a killed job left its lock behind: delete {lock}"
    guard = FileLock(lock)
    try:
        try:
            held = guard.acquire(timeout=_QUIET_SECONDS if wait else 0)
        except Timeout as error:
            if not wait:
                raise ElfError(busy) from error
            print(f"Waiting. {busy}", file=sys.stderr, flush=True)
            held = guard.acquire()
    except OSError as error:
        raise ElfError(
            f"Cannot lock {lock}: {error.strerror or error}. Choose a folder on a file system that you can write to "
            "and that has locks, such as a local disk. On NFS, the lock service must be running."
        ) from error
    with held:
        yield
