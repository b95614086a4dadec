import errno
import fcntl
import os
from pathlib import Path

import pytest

from elf_lightning import ElfError
from elf_lightning.runtime.locks import exclusive

RUN = Path("run")


def without_locks(monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)


def test_a_folder_has_one_holder_at_a_time():
    for _ in range(2):
        with (
            exclusive(RUN, "training"),
            pytest.raises(ElfError, match="Another job is training in run"),
            exclusive(RUN, "training"),
        ):
            pass


@pytest.mark.filterwarnings("ignore:flock")
def test_a_lock_that_a_killed_job_left_is_named_with_the_way_out(monkeypatch):
    without_locks(monkeypatch, errno.ENOSYS)
    with exclusive(RUN, "training"):
        left = (RUN / ".lock").read_bytes()
    (RUN / ".lock").write_bytes(left)
    with pytest.raises(ElfError, match=r"delete run/\.lock"), exclusive(RUN, "training"):
        pass
    (RUN / ".lock").unlink()
    with exclusive(RUN, "training"):
        assert (RUN / ".lock").exists()


def test_a_file_system_that_refuses_locks_is_named_with_the_way_out(monkeypatch):
    without_locks(monkeypatch, errno.ENOLCK)
    with pytest.raises(ElfError, match=r"run/\.lock: No locks available\. Choose a folder"), exclusive(RUN, "training"):
        pass
