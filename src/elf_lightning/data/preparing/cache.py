"""Preparing each set of rows once, in a folder named after everything that shapes it."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lightning.pytorch.utilities import rank_zero_info
from tqdm import tqdm

from elf_lightning.data.preparing.encoding import Encoder
from elf_lightning.data.preparing.writing import PROGRESS, Writer
from elf_lightning.data.reading.sources import Example
from elf_lightning.data.rows import is_whole
from elf_lightning.runtime.atomic import publish_folder
from elf_lightning.runtime.errors import require
from elf_lightning.runtime.locks import exclusive


def cache_root(stated: str | None) -> Path:
    return Path(stated or os.environ.get("ELF_CACHE") or "~/.cache/elf-lightning").expanduser()


@dataclass(frozen=True)
class CacheEntry:
    """Up to `hold_out` last examples are held out. None holds out all, for a split to score on.

    With a `limit`, the source ends after so many examples.
    """

    root: Path
    encoder: Encoder
    hold_out: int | None
    limit: int | None = None

    def folder(self) -> Path:
        key = json.dumps([*self.encoder.fingerprint(), self.hold_out, *filter(None, [self.limit])])
        return self.root / hashlib.sha256(key.encode()).hexdigest()[:24]

    def prepare(self, workers: int | None) -> Path:
        """The folder of these rows. One process writes it, and the others wait for as long as that takes."""
        folder = self.folder()
        if not is_whole(folder):
            with exclusive(folder, "preparing rows", wait=True, lock=folder.with_suffix(".lock")):
                if not is_whole(folder):
                    self._write(folder, workers or min(os.cpu_count() or 1, 16))
        return folder

    def _write(self, folder: Path, workers: int) -> None:
        if folder.exists():
            rank_zero_info(f"The prepared rows in {folder} are damaged, and are made again.")
            shutil.rmtree(folder)
        scratch, source = folder.with_suffix(".tmp"), self.encoder.source
        title = f"Tokenising {Path(source.name).name}"
        scratch.mkdir(exist_ok=True)
        try:
            writer = Writer(scratch, self.encoder, self.hold_out)
            if done := writer.progress.shards:
                rank_zero_info(f"Continuing {source.name} after its file {done:,}.")
            for number, shard in enumerate(source.shards(done)):
                if number:  # so a source of one shard leaves nothing behind
                    writer.save_progress()
                    rank_zero_info(f"{source.name}: file {done + number:,} is prepared.")
                examples = shard if self.limit is None else _first(self.limit - writer.progress.examples, shard)
                with tqdm(examples, title, unit=" examples", delay=0.5, disable=None) as bar:
                    writer.write_shard(self.encoder.encode(bar, workers))
                if self.limit and writer.progress.examples >= self.limit:  # a conversation may give several
                    break
            require(self.folder() == folder, f"{source.name} changed while it was being read.")
            writer.finish()
            publish_folder(scratch, folder)
        finally:
            if not (scratch / PROGRESS).exists():
                shutil.rmtree(scratch, ignore_errors=True)


def _first(count: int, examples: Iterator[Example]) -> Iterator[Example]:
    """Blank and flawed examples do not count. Nothing after the last one is read."""
    for example in examples:
        yield example
        count -= bool(example.ids or example.target.strip()) and not example.flaw
        if count <= 0:
            return
