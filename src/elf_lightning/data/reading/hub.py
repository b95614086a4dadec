"""Data sets on the Hugging Face hub."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, errors
from lightning.pytorch.utilities import rank_zero_info
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from elf_lightning.data.formats import Format
from elf_lightning.data.reading.files import SavedSet, numbered_examples, saved_splits
from elf_lightning.data.reading.folders import choose_split
from elf_lightning.data.reading.sources import Example, Source
from elf_lightning.runtime.atomic import write_text
from elf_lightning.runtime.errors import ElfError, first_line, require
from elf_lightning.runtime.hub import find_cause, is_outage, limit_waiting

#: `owner/name[:config][@revision][#split]`
HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::([^@#]+))?(?:@([^#]+))?(?:#(.+))?")
_COMMIT = re.compile(r"[0-9a-f]{40}")


class HubSource(Source):
    """`name` is a match of `HUB_NAME`. The folder `commits` remembers each set's latest commit, for an outage."""

    def __init__(self, name: re.Match[str], split: str, columns: Sequence[str], format: Format, commits: Path) -> None:
        self.name, self.config, self.revision, stated_split = name.groups()
        self.split, self.is_split_stated = stated_split or split, stated_split is not None
        self.columns, self.format = columns, format
        self._remembered = commits / hashlib.sha256(repr((*name.groups()[:3], self.split)).encode()).hexdigest()[:24]

    @property
    def protocol_name(self) -> str:
        """The set and its split, and which way round a translation set is read."""
        return f"{self.name}{f':{self.config}' if self.config else ''}#{self.split} {'>'.join(self.columns)}"

    @property
    def downloads(self) -> list[str]:
        return [self.protocol_name.partition(" ")[0]]

    def fingerprint(self) -> Any:
        return [self.columns, self.name, self.config, self.commit, self.split]

    @cached_property
    def commit(self) -> str:
        """A pinned set needs no network once it is prepared. Any other is asked whether it has changed."""
        if self.revision and _COMMIT.fullmatch(self.revision):
            return self.revision
        known = self._remembered.read_text() if self._remembered.is_file() else None
        limit_waiting()
        try:
            commit = str(HfApi().dataset_info(self.name, revision=self.revision).sha)
        except Exception as error:  # the hub client's errors share no narrower type
            if not (known and is_outage(error)):
                raise self._unreadable(error) from error
            rank_zero_info(f"The hub is out of reach, so {self.name} is taken as it was last seen, at {known[:8]}.")
            return known
        if commit != known:
            with suppress(OSError):  # the cache may be read-only, or another rank may be writing the same
                write_text(self._remembered, commit)
        return commit

    def shards(self, first: int) -> Iterator[Iterator[Example]]:
        return map(self._patiently, list(self._patiently(self.open_shards))[first:])

    def open_shards(self) -> Iterator[Callable[[], Iterator[Example]]]:
        """For each file of the split, a function that reads it."""
        import datasets

        def download(name: str) -> Path:
            return Path(HfApi().hf_hub_download(self.name, name, repo_type="dataset", revision=self.commit))

        limit_waiting()
        files = HfApi().list_repo_files(self.name, repo_type="dataset", revision=self.commit)
        if "state.json" in files or "dataset_dict.json" in files:
            split = ""
            if "dataset_dict.json" in files:
                split = self._choose(saved_splits(download("dataset_dict.json").parent))
            # File by file, so that the hub's own cache keeps each whole one, and an error keeps its cause.
            paths = [download(name) for name in files if Path(name).parent == Path(split)]
            yield SavedSet(paths[0].parent, split, self.columns, self.format, self.name).examples
            return
        # Streamed, so that the tokens are all that reaches the disk.
        splits = datasets.load_dataset(self.name, self.config, revision=self.commit, streaming=True)
        records = splits[self._choose(list(map(str, splits)))]
        for index in range(records.num_shards):
            shard, name = records.shard(records.num_shards, index), f"{self.name}, file {index + 1}"
            yield partial(numbered_examples, shard, self.columns, name, self.format)

    def _choose(self, present: list[str]) -> str:
        require(
            self.split in present or not self.is_split_stated,
            f"{self.name} has no split '{self.split}'. Its splits are: {', '.join(present)}.",
        )
        chosen = choose_split(present, self.split, self.name)
        if chosen != self.split:
            rank_zero_info(f"The {self.split} data is the split '{chosen}' of {self.name}.")
        return chosen

    def _patiently(self, read: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        """What `read` yields. After an outage it is called again, and goes on where it was."""
        done = 0
        try:
            for attempt in _retrying(self.name):
                with attempt:
                    for item in islice(read(), done, None):
                        yield item
                        done += 1
        except ElfError:
            raise
        except Exception as error:  # the errors of the hub client and of `datasets` share no narrower type
            raise self._unreadable(error) from error

    def _unreadable(self, error: Exception) -> ElfError:
        if find_cause(error, errors.GatedRepoError):
            cause = "it is gated. Ask for access on its page, and log in with `hf auth login`."
        elif find_cause(error, errors.RevisionNotFoundError):
            cause = f"it has no revision '{self.revision}'."
        elif find_cause(error, errors.RepositoryNotFoundError):
            cause = "there is no such set. If it is private, log in with `hf auth login`."
        elif find_cause(error, errors.OfflineModeIsEnabled):
            cause = "HF_HUB_OFFLINE is set. Run `elf prepare` with the same settings where there is a network."
        elif is_outage(error):
            cause = f"{first_line(error).rstrip('.')}. The same command continues after the last whole file."
        else:
            cause = first_line(error)
        return ElfError(
            f"'{self.name}' is no local file, and its {self.split} split cannot be read from the hub: {cause}"
        )


def _retrying(name: str) -> Retrying:
    """Pauses of 5, 25 and 125 seconds. The hub's client makes its own, quicker attempts in each of these."""

    def may_pass(error: BaseException) -> bool:
        is_final = not isinstance(error, Exception) or find_cause(error, ElfError, errors.OfflineModeIsEnabled)
        return is_outage(error) and not is_final

    def announce(state: Any) -> None:
        cause = first_line(state.outcome.exception())
        rank_zero_info(f"Reading {name} failed ({cause}). Trying again in {state.upcoming_sleep:.0f} s.")

    wait, retry = wait_exponential(5, exp_base=5), retry_if_exception(may_pass)
    return Retrying(stop=stop_after_attempt(4), wait=wait, retry=retry, before_sleep=announce, reraise=True)
