"""Preparing each set of rows once, in a folder named after everything that shapes it."""

import hashlib
import json
import os
import shutil
from pathlib import Path

from tqdm import tqdm

from elf_lightning.data.encoding import encode
from elf_lightning.data.layout import Layout
from elf_lightning.data.sources import Source
from elf_lightning.data.writing import write_rows
from elf_lightning.errors import require
from elf_lightning.locks import exclusive
from elf_lightning.tokenizer import Tokenizer

FORMAT_VERSION = 1


class Cache:
    def __init__(self, root: str | None, layout: Layout, tokenizer: Tokenizer, workers: int | None) -> None:
        self.root = Path(root or os.environ.get("ELF_CACHE") or "~/.cache/elf-lightning").expanduser()
        self.layout, self.tokenizer = layout, tokenizer
        self.workers = workers or min(os.cpu_count() or 1, 16)

    def folder(self, source: Source, hold_out: int | None) -> Path:
        layout = [self.layout.length, self.layout.source_length]
        key = json.dumps([FORMAT_VERSION, source.fingerprint(), layout, self.tokenizer.fingerprint, hold_out])
        return self.root / hashlib.sha256(key.encode()).hexdigest()[:24]

    def prepare(self, source: Source, hold_out: int | None) -> Path:
        """The folder of these rows. One process writes it, and the others wait for as long as that takes."""
        folder = self.folder(source, hold_out)
        if not folder.exists():
            with exclusive(folder, "preparing these rows", wait=True, lock=folder.with_suffix(".lock")):
                if not folder.exists():
                    self._write(folder, source, hold_out)
        return folder

    def _write(self, folder: Path, source: Source, hold_out: int | None) -> None:
        unfinished = folder.with_suffix(".tmp")
        unfinished.mkdir(exist_ok=True)
        try:
            encoded = encode(source.examples(), self.tokenizer, self.layout.has_source, self.workers)
            with tqdm(encoded, f"Tokenising {Path(source.name).name}", unit=" examples", delay=0.5) as progress:
                write_rows(unfinished, source, progress, self.layout, len(self.tokenizer), hold_out)
            require(self.folder(source, hold_out) == folder, f"{source.name} changed while it was being read.")
            for path in unfinished.iterdir():
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
            unfinished.rename(folder)
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)
