"""Preparing each set of rows once, in a folder named after everything that shapes it."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from lightning.pytorch.utilities import rank_zero_info
from tqdm import tqdm

from elf_lightning.data.formats import Format
from elf_lightning.data.layout import Layout
from elf_lightning.data.preparing.encoding import Encoder
from elf_lightning.data.preparing.writing import PROGRESS, Writer
from elf_lightning.data.reading.sources import Example, Source
from elf_lightning.data.rows import is_whole
from elf_lightning.runtime.atomic import new_folder
from elf_lightning.runtime.errors import require
from elf_lightning.runtime.locks import exclusive
from elf_lightning.tokenizer import Tokenizer


def cache_root(stated: str | None) -> Path:
    return Path(stated or os.environ.get("ELF_CACHE") or "~/.cache/elf-lightning").expanduser()


class Cache:
    def __init__(self, root: Path, layout: Layout, tokenizer: Tokenizer, format: Format, workers: int | None) -> None:
        self.root, self.layout, self.tokenizer, self.format = root, layout, tokenizer, format
        self.workers = workers or min(os.cpu_count() or 1, 16)

    def folder(self, source: Source, hold_out: int | None) -> Path:
        layout = [self.layout.length, self.layout.source_length]
        key = json.dumps([self.format.version, source.fingerprint(), layout, self.tokenizer.fingerprint, hold_out])
        return self.root / hashlib.sha256(key.encode()).hexdigest()[:24]

    def prepare(self, source: Source, hold_out: int | None) -> Path:
        """The folder of these rows. One process writes it, and the others wait for as long as that takes."""
        folder = self.folder(source, hold_out)
        if not is_whole(folder):
            with exclusive(folder, "preparing rows", wait=True, lock=folder.with_suffix(".lock")):
                if not is_whole(folder):
                    self._write(folder, source, hold_out)
        return folder

    def _write(self, folder: Path, source: Source, hold_out: int | None) -> None:
        if folder.exists():
            rank_zero_info(f"The prepared rows in {folder} are damaged, and are made again.")
            shutil.rmtree(folder)
        scratch, encoder = folder.with_suffix(".tmp"), Encoder(source.name, self.tokenizer, self.layout, self.format)
        bar = tqdm(None, f"Tokenising {Path(source.name).name}", unit=" examples", delay=0.5, disable=None)
        try:
            with new_folder(folder, scratch), bar:
                writer = Writer(scratch, source, encoder, hold_out)
                if done := writer.progress.shards:
                    rank_zero_info(f"Continuing {source.name} after its file {done:,}.")
                for number, shard in enumerate(source.shards(done)):
                    if number:  # so a source of one shard leaves nothing behind
                        writer.save_progress()
                        bar.clear()
                        rank_zero_info(f"{source.name}: file {done + number:,} is prepared.")
                    writer.write_shard(encoder.encode(_counted(shard, bar), self.workers))
                require(self.folder(source, hold_out) == folder, f"{source.name} changed while it was being read.")
                writer.finish()
        finally:
            if not (scratch / PROGRESS).exists():
                shutil.rmtree(scratch, ignore_errors=True)


def _counted(examples: Iterator[Example], bar: tqdm) -> Iterator[Example]:
    for example in examples:
        bar.update()
        yield example
