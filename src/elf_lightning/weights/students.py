"""Which of a distillation's rounds its folder stands for. Earlier commands may have left other rounds beside it."""

from pathlib import Path

from elf_lightning.runtime.atomic import write_text

_LAST_STUDENT = "last_student.txt"


def name_last_student(round_folder: Path) -> None:
    write_text(round_folder.parent / _LAST_STUDENT, round_folder.name + "\n")


def last_student(folder: Path) -> Path:
    """The last round's folder, if `folder` holds a finished distillation. Otherwise `folder` itself."""
    file = folder / _LAST_STUDENT
    return folder / Path(file.read_text("utf-8-sig", "replace").strip()).name if file.is_file() else folder
