"""Checkpoint files: reading them without trusting them, and finding them in a run's folder."""

import pickle
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from elf_lightning.runtime.atomic import write_text
from elf_lightning.runtime.errors import ElfError, first_line, require
from elf_lightning.tokenizer import Tokenizer

FOLDER, LAST, BEST = "checkpoints", "last.ckpt", "best.ckpt"
#: Names the round that a distillation's folder stands for. Earlier commands may have left other rounds beside it.
_LAST_STUDENT = "last_student.txt"


def step_name(step: int) -> str:
    return f"step-{step:08d}.ckpt"


def numbered(folder: Path) -> dict[int, Path]:
    """The checkpoints of a folder by step, oldest first."""
    matches = ((re.fullmatch(r"step-(\d+)\.ckpt", path.name), path) for path in folder.glob("step-*.ckpt"))
    return dict(sorted((int(name[1]), path) for name, path in matches if name))


def latest(folder: Path) -> Path | None:
    """Where the run that writes to this folder stands."""
    return folder / LAST if (folder / LAST).exists() else next(reversed(numbered(folder).values()), None)


def name_last_student(round_folder: Path) -> None:
    write_text(round_folder.parent / _LAST_STUDENT, round_folder.name + "\n")


def last_student(folder: Path) -> Path:
    """The last round's folder, if `folder` holds a finished distillation. Otherwise `folder` itself."""
    file = folder / _LAST_STUDENT
    return folder / Path(file.read_text("utf-8-sig", "replace").strip()).name if file.is_file() else folder


def is_whole(path: Path) -> bool:
    """torch writes a checksum for every tensor, but does not check them when it loads."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except PermissionError:
        raise
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, RuntimeError):
        return False


def newest_whole(folder: Path, after: int = -1) -> Path | None:
    return next((path for step, path in reversed(numbered(folder).items()) if step > after and is_whole(path)), None)


def read(path: Path, verify: bool = True) -> dict[str, Any]:
    """The content of a `torch.save` file. Nothing in it is executed."""
    if verify and not is_whole(path):
        with path.open("rb") as file:
            started = b"PK".startswith(file.read(2))
        whole = newest_whole(path.parent)
        advice = f" The newest whole checkpoint beside it is {whole}: pass that with --ckpt_path." if whole else ""
        cause = "is truncated or damaged" if started else "is damaged, or is not a checkpoint"
        raise ElfError(f"{path} {cause}.{advice}")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError as error:
        wanted = re.search(r"GLOBAL (\S+)", str(error))
        raise ElfError(
            f"{path} asks to run code{f' ({wanted[1]})' if wanted else ''} when it is opened, so it was not loaded."
        ) from error
    except (RuntimeError, ValueError, KeyError, OSError) as error:
        raise ElfError(f"{path} is not a checkpoint: {first_line(error)}") from error
    require(isinstance(content, dict), f"{path} is not a checkpoint of an ELF model.")
    return content


def pack_tokenizer(tokenizer: Tokenizer) -> Tensor:
    return torch.frombuffer(bytearray(zlib.compress(tokenizer.definition.encode())), dtype=torch.uint8)


def unpack_tokenizer(packed: Tensor) -> Tokenizer:
    return Tokenizer.of(zlib.decompress(packed.numpy().tobytes()).decode())
